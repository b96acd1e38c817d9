"""What every language model does: give logits, continue prompts, and chat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np

import lazulite as lz
from lazulite import nn
from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.hub import Repository
from lazulite.models.language.attention import Window
from lazulite.models.language.cache import Cache
from lazulite.models.language.generation import LONGEST_CHUNK, Generation, run
from lazulite.models.language.sampling import Sampler
from lazulite.models.language.streaming import TextStream
from lazulite.models.text.config import Config
from lazulite.models.text.inputs import ids_and_mask
from lazulite.models.text.layers import linear
from lazulite.models.text.published import PublishedModel
from lazulite.models.text.tokenizer import Message
from lazulite.nn.parameter import UnshapedParameter

_FIRST_CAPACITY = 256  # of a cache that grows

Prompt = str | Sequence[int]
Conversation = str | Sequence[Message]
Stop = str | int | Sequence[str | int] | None


class ContextError(ValueError):
    """More tokens than a model can attend to."""


class LanguageModel(PublishedModel):
    """A transformer that predicts each next token. `lz.models.language_model` loads one."""

    def __init__(
        self,
        repository: Repository,
        config: Config,
        tied: bool,
        context_length: int,
        cache_shape: tuple[int, int, int],
    ) -> None:
        """`cache_shape` is the number of layers, of heads with keys, and of a head's features."""
        self.vocab_size, self.context_length = self._table.num_embeddings, context_length
        self._tied, self._cache_shape = tied, cache_shape
        self.lm_head = linear(self._table.embedding_dim, self.vocab_size)

        # Old models keep these settings in config.json, and new ones repeat only the ids there.
        own = repository.settings("generation_config.json", required=False)
        ids = {key: config.values.get(key) for key in ("bos_token_id", "eos_token_id")}
        origin = f"the generation settings of {repository.name}"
        settings = Config((ids if own else config.values) | Config(own, origin).values, origin)
        self.sampler = Sampler.published(settings)
        self.start_tokens = settings.tokens("bos_token_id")
        self.stop_texts = settings.texts("stop_strings")
        self._published_ends = settings.tokens("eos_token_id")
        super().__init__(repository, config)

    @property
    def _table(self) -> nn.Embedding:
        """The embedding of tokens."""
        raise NotImplementedError

    def _features(self, ids: Tensor, window: Window) -> Tensor:
        """What `lm_head` reads, from (batch, length) to (batch, length, width)."""
        raise NotImplementedError

    def _vocabulary_paths(self) -> tuple[str, ...]:
        table = next(path for path, module in self.named_modules() if module is self._table)
        return table, "lm_head"

    def _complete(self) -> None:
        """As in transformers, a head with values of its own stays apart, whatever the config."""
        table, head = self._table, self.lm_head
        if not self._tied:
            return
        if isinstance(table.weight, UnshapedParameter):
            table.weight = head.weight
        elif isinstance(head.weight, UnshapedParameter) or lz.equal(head.weight, table.weight):
            head.weight = table.weight

    def _settings(self) -> Mapping[str, Any]:
        tied = self.lm_head.weight is self._table.weight and not hasattr(self.lm_head, "lora")
        return {**super()._settings(), "tie_word_embeddings": tied}

    @cached_property
    def end_tokens(self) -> list[int]:
        """The ids that end a generation: those that the model's settings or its tokenizer name."""
        own = self.tokenizer.end_token
        return self._published_ends + ([] if own is None or own in self._published_ends else [own])

    def forward(self, ids: Any, cache: Cache | None = None, *, mask: Any = None) -> Tensor:
        """Logits (batch, length, vocab_size) for ids (batch, length), or both without the batch.

        `mask` is 0 at padding, which may be on either side and changes no other token's logits.
        With a cache from `new_cache`, the ids follow those that it holds, and are added to it.
        """
        if not isinstance(cache, Cache | None):
            raise TypeError(
                f"language model: the second argument is a cache, not a {type(cache).__name__}."
                "\n  fix: pass a padding mask as mask=."
            )
        ids, mask = ids_and_mask("language model", ids, mask, self.lm_head.weight.device)
        if ids.ndim == 1:
            return self.lm_head(self._read(ids[None], cache, None if mask is None else mask[None]))[
                0
            ]
        return self.lm_head(self._read(ids, cache, mask))

    def new_cache(self, capacity: int | None = None, batch_size: int = 1) -> Cache:
        """An empty cache with room for `capacity` tokens in each sequence. Generating grows it."""
        capacity = self.room_for(1) if capacity is None else capacity
        if capacity < 1 or batch_size < 1:
            raise ValueError(f"new_cache: sizes start at 1, unlike {capacity} and {batch_size}.")
        self._check_length(capacity)
        (layers, heads, size), like = self._cache_shape, self.lm_head.weight
        return Cache.empty(layers, (batch_size, heads, capacity, size), like.dtype, like.device)

    def room_for(self, length: int) -> int:
        """The capacity of a cache that has to hold this many tokens, and will seldom be copied."""
        return min(max(length + length // 2, _FIRST_CAPACITY), self.context_length)

    def next_logits(self, ids: Sequence[int], cache: Cache) -> Tensor:
        """Add some ids to a cache of one sequence, and give the logits of the token after them."""
        if not len(ids):
            raise ValueError("next_logits: needs at least one id.")
        ids, room = self._checked("ids", ids, "next_logits"), cache.length + len(ids)
        for start in range(0, len(ids), LONGEST_CHUNK):
            logits = self.extend(cache, [ids[start : start + LONGEST_CHUNK]], room)
        return logits[0]

    def extend(self, cache: Cache, ids: list[list[int]], room: int = 0) -> Tensor:
        """Add equally many ids to each sequence of a cache, and give each one's next logits.

        The cache grows if it must, and then to at least `room`.
        """
        count = len(ids[0])
        self._check_length(room := max(room, cache.length + count))
        if room > cache.capacity:
            cache.grow(self.room_for(room))
        new = lz.tensor(np.array(ids), device=cache.keys[0].device)
        with lz.no_grad():
            logits = self.lm_head(self._read(new, cache, None)[:, -1])
        for tokens, added in zip(cache.tokens, ids, strict=True):
            tokens[-count:] = added
        return logits

    def generate(
        self,
        prompt: Prompt | Sequence[Prompt],
        max_new_tokens: int = 256,
        *,
        stop: Stop = None,
        stream: bool = False,
        cache: Cache | None = None,
        **sampling: Any,
    ) -> Any:
        """The text that follows a text, or the ids that follow a list of ids.

        A list of prompts is decoded as one batch, and gives a list. `sampling` may set
        `temperature`, `top_k`, `top_p`, `min_p` and `repetition_penalty`; those left out are the
        ones that the model was published with. Temperature 0 is greedy.

        It ends before the model's end token or any text in `stop`, or when the context is full.
        Ids in `stop` replace the end token, and `stop=[]` ignores it. With `stream`, the result is
        an iterator over pieces of text or over ids, each after its prompt's index if there is a
        list. A `cache` from `new_cache` spares reading again what the prompt shares with the last.
        """
        given: Any = prompt.tolist() if hasattr(prompt, "tolist") else prompt
        several = _holds(given, (str, list, tuple, np.ndarray, Tensor))
        prompts = given if several else [given]
        started = [self.start(each, max_new_tokens, stop=stop, **sampling) for each in prompts]
        return self._results(started, [isinstance(x, str) for x in prompts], several, stream, cache)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        max_new_tokens: int = 256,
        *,
        stop: Stop = None,
        stream: bool = False,
        cache: Cache | None = None,
        variables: Mapping[str, Any] | None = None,
        **sampling: Any,
    ) -> Any:
        """The reply to a question, or to a list of `{"role": ..., "content": ...}`.

        A list of either is decoded as one batch. The chat template can read the `variables`.
        The other options are those of `generate`.
        """
        several = _holds(messages, (str, list, tuple))
        conversations: Any = messages if several else [messages]
        started = [
            self.start(
                self.chat_prompt(each, variables),
                max_new_tokens,
                stop=stop,
                text="reply",
                **sampling,
            )
            for each in conversations
        ]
        return self._results(started, [True] * len(started), several, stream, cache)

    def chat_prompt(self, messages: Conversation, variables: Any = None) -> list[int]:
        """The ids that `chat` continues."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        text = self.tokenizer.conversation(messages, **(variables or {}))
        return self._encoded(text, add_special_tokens=False)

    def start(
        self,
        prompt: Prompt,
        max_new_tokens: int,
        *,
        stop: Stop = None,
        text: Literal["reply", "sequel"] | None = None,
        rng: np.random.Generator | None = None,
        **sampling: Any,
    ) -> Generation:
        """Check one prompt and its options, and draw its random numbers, but run nothing yet.

        With `text`, a prompt of ids gives text too: a reply, or the sequel of the prompt.
        """
        sampler, (ends, texts), pieces = self.sampler.changed(**sampling), self._stops(stop), None
        if isinstance(prompt, str):
            prompt = self._encoded(prompt, add_special_tokens=True) or self.start_tokens
            text = text or "sequel"
        if texts and not text:
            raise ValueError("generate: with a prompt of ids, stop holds ids too, and not text.")
        self._check_length(len(prompt))
        ids = self._checked("the prompt", prompt)
        if not ids:
            raise ValueError("generate: the prompt is empty.")
        if not isinstance(max_new_tokens, Integral) or max_new_tokens < 0:
            raise ValueError(f"max_new_tokens is a whole number from 0 up, not {max_new_tokens!r}.")
        count = min(max_new_tokens, self.context_length - len(ids) + 1)  # the last is never read
        chances: Any = np.zeros(count)
        if sampler.temperature:
            chances = np.array(lz.rand(count).numpy(), float) if rng is None else rng.random(count)
        if text:
            texts = self.stop_texts if stop is None else texts
            pieces = TextStream(self.tokenizer, texts, ids if text == "sequel" else [])
        return Generation(ids, chances, sampler, ends, pieces)

    def _results(
        self,
        generations: list[Generation],
        texts: list[bool],
        several: bool,
        stream: bool,
        cache: Cache | None,
    ) -> Any:
        if cache is not None:
            if several or not isinstance(cache, Cache) or cache.batch_size != 1:
                raise ValueError(
                    "generate: cache= takes a new_cache(), and serves a single prompt."
                )
            generations[0].cache = cache
        pieces = run(self, generations)
        if stream:
            return pieces if several else (piece for _, piece in pieces)
        parts: list[list[Any]] = [[] for _ in generations]
        for index, piece in pieces:
            parts[index].append(piece)
        results = ["".join(part) if text else part for part, text in zip(parts, texts, strict=True)]
        return results if several else results[0]

    def _read(self, ids: Tensor, cache: Cache | None, mask: Tensor | None) -> Tensor:
        batch, length = ids.shape
        end = (cache.length if cache else 0) + length
        self._check_length(end)
        if cache and (end > cache.capacity or batch != cache.batch_size):
            raise ShapeError(
                f"language model: ids {ids.shape} do not fit a cache for a batch of"
                f" {cache.batch_size}, which holds {cache.length} of {cache.capacity} tokens."
            )
        features = self._features(ids, Window(ids, cache, mask))
        if cache:
            counts = [length] * batch if mask is None else mask.sum(1).tolist()
            for tokens, count in zip(cache.tokens, counts, strict=True):
                tokens += [None] * count
        return features

    def _check_length(self, length: int, unit: str = "tokens", most_in_a_token: int = 1) -> None:
        if length > self.context_length * most_in_a_token:
            raise ContextError(
                f"{length:,} {unit} are past the model's context length,"
                f" which is {self.context_length:,} tokens."
            )

    def _encoded(self, text: str, add_special_tokens: bool) -> list[int]:
        if len(text) > self.context_length:  # refuse a huge text without tokenizing it
            self._check_length(len(text), "characters", self.tokenizer.longest_token)
        return self.tokenizer.encode(text, add_special_tokens)

    def _checked(self, name: str, ids: Any, caller: str = "generate") -> list[int]:
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        for token in ids:
            if not isinstance(token, Integral) or not 0 <= int(token) < self.vocab_size:
                raise ValueError(
                    f"{caller}: {token!r:.40} in {name} is not a token id"
                    f" from 0 to {self.vocab_size - 1}."
                )
        return list(map(int, ids))

    def _stops(self, stop: Stop) -> tuple[list[int], list[str]]:
        """The ids and the texts that end a generation."""
        if stop is None:
            return self.end_tokens, []
        stops = [stop] if isinstance(stop, str | int | np.integer) else list(stop)
        texts = [x for x in stops if isinstance(x, str)]
        if "" in texts:
            raise ValueError("generate: an empty text in stop would end it at once.")
        ids = self._checked("stop", [x for x in stops if not isinstance(x, str)])
        return self.end_tokens if texts and not ids else ids, texts


def _holds(items: Any, kinds: tuple[type, ...]) -> bool:
    """Whether this is a list of prompts, each of one of these kinds, and not a single prompt."""
    if not isinstance(items, list | tuple) or not items:
        return False
    return all(isinstance(item, kinds) and getattr(item, "ndim", 1) for item in items)
