"""From hidden states to one vector for each text, as a sentence-transformers folder describes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import lazulite as lz
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.files.saving import arrays_in
from lazulite.models.hub import Repository
from lazulite.models.text.config import Config
from lazulite.nn import functional as F


def _sum(x: Tensor, weights: Tensor) -> Tensor:
    return (x * weights).sum(1)


# From hidden states (batch, length, width) and a mask (batch, length, 1) with padding at the end.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda x, mask: x[:, 0],
    "max": lambda x, mask: x.masked_fill(mask == 0, -lz.inf).amax(1),
    "mean": lambda x, mask: _sum(x, mask) / mask.sum(1),
    "mean_sqrt_len_tokens": lambda x, mask: _sum(x, mask) / mask.sum(1).sqrt(),
    "weightedmean": lambda x, mask: _sum(x, w := mask * mask.cumsum(1)) / w.sum(1),
    "lasttoken": lambda x, mask: _sum(x, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))),
}
# Older folders have a flag for each, and join the results in this order.
_FLAGS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens")
_MODE_OF_FLAG = dict(zip((*_FLAGS, "lasttoken"), _POOLINGS, strict=True))
_ACTIVATIONS: dict[str, Any] = {
    "Tanh": lz.tanh,
    "Identity": lz.clone,
    "ReLU": F.relu,
    "GELU": F.gelu,
}


class Recipe:
    """A folder's steps. One without modules.json gets the mean of its tokens, not normalised."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.modes, self.steps = ["mean"], list[Callable[[Tensor], Tensor]]()
        self.prompt, self.lower_case = "", False
        self.max_length: int | None = None
        self.size: int | None = None  # to which a vector is cut
        known = len(repository.unknown)
        if modules := repository.settings("modules.json", required=False, kind=list):
            self._read_settings()
            self._read_modules(modules)
        self._unknown = repository.unknown[known:]

    def __deepcopy__(self, memo: dict[int, Any]) -> Recipe:
        return self

    def __call__(self, hidden: Tensor, mask: Tensor) -> Tensor:
        for name in self._unknown:  # transformers caches a model without these files
            self._repository.file(name)
        x = _pooled(hidden, mask, modes=tuple(self.modes))
        for step in self.steps:
            x = step(x)
        return x[:, : self.size] if self.size else x

    def _config(self, name: str, required: bool = True) -> Config:
        values = self._repository.settings(name, required)
        return Config(values, f"{name} of {self._repository.name}")

    def _read_settings(self) -> None:
        own = self._config("sentence_bert_config.json", required=False)
        self.lower_case = own.one_of("do_lower_case", False, True)
        self.max_length = own.size("max_seq_length") if "max_seq_length" in own.values else None
        whole = self._config("config_sentence_transformers.json", required=False)
        self.size = whole.size("truncate_dim") if "truncate_dim" in whole.values else None
        if name := whole.values.get("default_prompt_name"):
            self.prompt = str(whole.part("prompts").values.get(name, ""))

    def _read_modules(self, modules: list[Any]) -> None:
        origin = f"modules.json of {self._repository.name}"
        for index, entry in enumerate(modules):
            module = Config(entry if isinstance(entry, dict) else {}, origin)
            kind, folder = str(module.values.get("type")), str(module.values.get("path", ""))
            allowed = [["Transformer"], ["Pooling"], ["Dense", "Normalize"]][min(index, 2)]
            if (kind := kind.rpartition(".")[2]) not in allowed:
                module.refuse("type", "a Transformer, then Pooling, then any Dense and Normalize")
            if kind == "Transformer":
                module.one_of("path", "")
            elif kind == "Pooling":
                self._read_pooling(self._config(f"{folder}/config.json"))
            elif kind == "Dense":
                self.steps.append(self._read_dense(folder))
            else:
                self.steps.append(F.normalize)

    def _read_pooling(self, config: Config) -> None:
        config.one_of("include_prompt", True)
        flagged = [
            m for flag, m in _MODE_OF_FLAG.items() if config.values.get(f"pooling_mode_{flag}")
        ]
        self.modes = config.texts("pooling_mode") or flagged or self.modes
        if not _POOLINGS.keys() >= set(self.modes):
            config.refuse("pooling_mode", ", ".join(_POOLINGS))

    def _read_dense(self, folder: str) -> Callable[[Tensor], Tensor]:
        config = self._config(f"{folder}/config.json")
        config.one_of("use_residual", False)
        name = str(config.values.get("activation_function", "Tanh")).rpartition(".")[2]
        if name not in _ACTIVATIONS:
            config.refuse("activation_function", ", ".join(_ACTIVATIONS))
        arrays = dict(arrays_in(self._repository.file(f"{folder}/model.safetensors")))
        names = ["linear.weight", "linear.bias"][: 1 + config.one_of("bias", True, False)]
        if arrays.keys() != set(names):
            raise ValueError(f"{folder} of {self._repository.name} does not hold just {names}.")
        return partial(_dense, _ACTIVATIONS[name], [lz.tensor(arrays[name]) for name in names])


@composite
def _pooled(hidden: Tensor, mask: Tensor, *, modes: tuple[str, ...]) -> Tensor:
    weights = mask[..., None].to(hidden.dtype)
    return lz.cat([_POOLINGS[mode](hidden, weights) for mode in modes], 1)


def _dense(activation: Callable[[Tensor], Tensor], weights: list[Tensor], x: Tensor) -> Tensor:
    return activation(F.linear(x, *(weight.to(x.device, x.dtype) for weight in weights)))
