"""What every text encoder does: give hidden states, embed texts, and classify them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import lazulite as lz
from lazulite import nn
from lazulite.core import programs
from lazulite.core.errors import ShapeError
from lazulite.core.extras import require
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.classifier import Prediction
from lazulite.models.encoders.batching import by_length, padded
from lazulite.models.encoders.layers import Group, new_dense
from lazulite.models.encoders.sentences import Recipe
from lazulite.models.hub import Repository
from lazulite.models.text.config import Config
from lazulite.models.text.inputs import ids_and_mask
from lazulite.models.text.layers import linear
from lazulite.models.text.published import PublishedModel

Dense = Callable[[int, int], nn.Linear]
Text = str | tuple[str, str]

_TEXTS_AT_ONCE = 8192  # that are tokenized and sorted together
_PROBLEMS = (None, "single_label_classification", "multi_label_classification", "regression")
# The heads for other tasks, and buffers that older files hold.
_UNUSED = ("cls", "lm_head", "qa_outputs", "vocab_transform", "vocab_layer_norm", "vocab_projector")
_HEADS = ("classifier", "pre_classifier")


class TextEncoder(PublishedModel):
    """A transformer that reads a whole text at once. `lz.models.text_encoder` loads one.

    `labels` names the classes of its head, and is empty if it has none. Calling it gives
    `hidden_states`, or `logits` if `gives_logits` is set, as it is for a new head.
    """

    prefix: ClassVar[str]  # of the body's parameters, in a model with a head
    architecture: ClassVar[str]
    width: int
    context_length: int
    padding_token: int

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, repository: Repository, config: Config, num_classes: int | None) -> None:
        super().__init__(repository, config)
        self.gives_logits = self._new_head = num_classes is not None
        self.labels = list(map(str, range(num_classes))) if num_classes else _labels(config)
        self.problem_type = None if num_classes else config.one_of("problem_type", *_PROBLEMS)
        parts, head = self._build_body(config), {}
        if self.labels:
            dense: Any = partial(new_dense, config) if num_classes else partial(linear, bias=True)
            head = self._build_head(config, dense, len(self.labels))
            parts = {self.prefix: Group(**parts), **head}
        for name, part in parts.items():
            self.add_module(name, part)
        self.head_modules = tuple(name for name in head if name in _HEADS)

        self._recipe = Recipe(repository)
        stated = self._recipe.max_length or self.tokenizer.vocabulary.settings.get(
            "model_max_length"
        )
        usable = isinstance(stated, int) and 2 < stated < self.context_length
        self.max_length: int = stated if usable else self.context_length

    def _build_body(self, config: Config) -> dict[str, nn.Module]:
        raise NotImplementedError

    def _build_head(self, config: Config, dense: Dense, classes: int) -> dict[str, nn.Module]:
        raise NotImplementedError

    def _encode(self, ids: Tensor, mask: Tensor | None, token_types: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _head(self, first: Tensor) -> Tensor:
        """Logits from the hidden state of each text's first token."""
        raise NotImplementedError

    @property
    def _body(self) -> Any:
        return getattr(self, self.prefix, self)

    def _own_name(self, published: str) -> str | None:
        name = published.removeprefix(f"{self.prefix}.")
        top = name.partition(".")[0]
        if top in _UNUSED or name.endswith((".position_ids", ".token_type_ids")):
            return None
        if top in _HEADS:
            return name if self.labels and not self._new_head else None
        name = name.replace("LayerNorm.gamma", "LayerNorm.weight")
        name = name.replace("LayerNorm.beta", "LayerNorm.bias")
        return f"{self.prefix}.{name}" if self.labels else name

    def _settings(self) -> Mapping[str, Any]:
        settings = dict(super()._settings())
        if self._body is self:
            return settings | {"architectures": [f"{self.architecture}Model"]}
        settings.pop("num_labels", None)
        names = self._class_names()
        return settings | {
            "architectures": [f"{self.architecture}ForSequenceClassification"],
            "id2label": dict(enumerate(names)),
            "label2id": {name: index for index, name in enumerate(names)},
            "problem_type": self.problem_type,
        }

    def _class_names(self) -> list[str]:
        outputs = getattr(self.classifier, "out_proj", self.classifier).out_features
        if len(self.labels) != outputs:
            raise ShapeError(
                f"the model has {outputs} outputs, but {len(self.labels)} labels.\n"
                "  fix: set model.labels to a name for each output."
            )
        return list(map(str, self.labels))

    def forward(self, ids: Any, mask: Any = None, token_types: Any = None) -> Tensor:
        """`hidden_states`, or `logits` if `gives_logits` is set."""
        return (self.logits if self.gives_logits else self.hidden_states)(ids, mask, token_types)

    def hidden_states(self, ids: Any, mask: Any = None, token_types: Any = None) -> Tensor:
        """From ids (batch, length) to (batch, length, width). The mask is 0 at padding.

        A list of texts may stand in for all three arguments.
        """
        if _holds_text(ids):
            ids, mask, token_types = self.tokenize(ids, token_types=True)
        device = self._body.embeddings.word_embeddings.weight.device
        ids, mask = ids_and_mask("text encoder", ids, mask, device)
        if ids.shape[-1] > self.context_length:
            raise ShapeError(
                f"text encoder: {ids.shape[-1]:,} tokens are past the model's context length,"
                f" which is {self.context_length:,}."
            )
        types = None if token_types is None else lz.as_tensor(token_types, device=device)
        if ids.ndim == 1:
            return self._encode(ids[None], mask, types)[0]
        return self._encode(ids, mask, types)

    def logits(self, ids: Any, mask: Any = None, token_types: Any = None) -> Tensor:
        """The head's output (batch, classes), for the arguments of `hidden_states`."""
        self._check_head()
        return self._head(self.hidden_states(ids, mask, token_types)[..., 0, :])

    def _check_head(self) -> None:
        if self._body is self:
            raise ValueError(
                f"{self.name_or_folder} has no head that classifies texts.\n  fix: load it with"
                " num_classes= and train that head, or choose a model that was tuned to classify."
            )

    def tokenize(self, texts: Iterable[Text], token_types: bool = False) -> tuple[np.ndarray, ...]:
        """The ids and the mask of texts or pairs of texts, and on request their token types.

        Each text is cut to `max_length` tokens, and padded to the longest.
        """
        if not (encodings := self._encodings(_listed(texts))):
            raise ValueError("tokenize: there are no texts.")
        return padded(encodings, self.padding_token)[: 2 + token_types]

    def embed(self, texts: str | Iterable[str], *, prompt: str | None = None) -> np.ndarray:
        """A float32 row for each text, or one vector for one text.

        It follows a sentence-transformers folder's pooling and normalisation, and cuts texts to
        `max_length` tokens. `prompt` goes before each text, in place of the folder's default.
        """
        prompt = self._recipe.prompt if prompt is None else prompt
        listed = [prompt + text if isinstance(text, str) else text for text in _listed(texts)]
        rows = self._in_batches(listed, lambda *x: self._recipe(self.hidden_states(*x), x[1]))
        return rows[0] if isinstance(texts, str) else rows

    def classify(self, texts: str | Iterable[Text], k: int = 5) -> list[list[Prediction]]:
        """For each text or pair of texts, its `k` likeliest classes, best first.

        A head with one output, or for several labels at once, gives the sigmoid of each logit.
        One for regression gives its outputs as they are.
        """
        if k < 1:
            raise ValueError(f"classify: k must be at least 1, not {k}.")
        self._check_head()
        names, scores = self._class_names(), self._in_batches(_listed(texts), self._scores)
        best = np.argsort(-scores, axis=1, kind="stable")[:, :k].tolist()
        rows = zip(scores.tolist(), best, strict=True)
        return [[Prediction(names[i], i, row[i]) for i in order] for row, order in rows]

    def _scores(self, *inputs: Tensor) -> Tensor:
        logits = self.logits(*inputs)
        if self.problem_type == "regression":
            return logits
        apart = self.problem_type == "multi_label_classification" or len(self.labels) == 1
        return logits.sigmoid() if apart else logits.softmax(-1)

    def count_tokens(self, texts: Iterable[Text]) -> list[int]:
        """The number of tokens in each text, or `max_length + 1` if it would be cut."""
        return [len(x) + bool(x.overflowing) for x in self._encodings(_listed(texts))]

    def _in_batches(self, texts: list[Text], function: Callable[..., Tensor]) -> np.ndarray:
        """A function's row for each text, in eval mode and without history."""
        if not texts:
            return self._in_batches([""], function)[:0]
        device = self._body.embeddings.word_embeddings.weight.device
        order, parts = [], []
        with (
            lz.no_grad(),
            self.inferring(),
            programs.always_compiling(),
        ):  # as its structure is fixed
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                encodings = self._encodings(texts[start : start + _TEXTS_AT_ONCE])
                for batch in by_length([len(encoding) for encoding in encodings]):
                    arrays = padded([encodings[i] for i in batch], self.padding_token)
                    parts.append(
                        function(*(lz.tensor(x, device=device) for x in arrays)).float().numpy()
                    )
                    order += [start + i for i in batch]
        return np.concatenate(parts)[np.argsort(order)]

    def _encodings(self, texts: list[Text]) -> list[Any]:
        codec = self._codec
        if (codec.truncation or {}).get("max_length") != self.max_length:
            codec.enable_truncation(self.max_length)
        return codec.encode_batch_fast(texts)

    @cached_property
    def _codec(self) -> Any:
        """A tokenizer of this model's own, since it truncates."""
        codec = self.tokenizer.vocabulary.build()
        if self._recipe.lower_case:
            steps = require("tokenizers.normalizers", "pretrained")
            codec.normalizer = steps.Sequence(
                [steps.Lowercase(), *filter(None, [codec.normalizer])]
            )
        return codec


def _labels(config: Config) -> list[str]:
    """The classes of a published head, if it is one for whole texts."""
    if not any(x.endswith("ForSequenceClassification") for x in config.texts("architectures")):
        return []
    names = config.part("id2label").values
    count = len(names) or config.size("num_labels", 2, most=2**24)
    return [str(names.get(str(index), f"LABEL_{index}")) for index in range(count)]


def _holds_text(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype.kind in "UTO"
    return isinstance(x, str) or (isinstance(x, list | tuple) and bool(x) and _holds_text(x[0]))


def _listed(texts: Any) -> list[Text]:
    """Texts and pairs of texts as a list, checked."""
    if isinstance(texts, bytes | Mapping) or not isinstance(texts, Iterable):
        raise TypeError(f"expected a text or a list of texts, not a {type(texts).__name__}.")
    listed: list[Any] = []
    for index, text in enumerate([texts] if isinstance(texts, str) else texts):
        pair = isinstance(text, Sequence | np.ndarray) and not isinstance(text, str | bytes)
        parts = list(text) if pair and len(text) == 2 else [text]
        if not all(isinstance(part, str) for part in parts):
            raise TypeError(f"text {index} is {text!r:.40}, and not a text or a pair of texts.")
        "".join(parts).encode()  # names a lone surrogate, which the tokenizer calls a wrong type
        listed.append(tuple(map(str, parts)) if pair else str(text))
    return listed
