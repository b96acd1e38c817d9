"""A model that is read from a folder in the layout of transformers, and written to one."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import lazulite as lz
from lazulite import nn
from lazulite.core.ir import dtypes
from lazulite.core.tensors.tensor import from_array
from lazulite.files.atomic import replacing
from lazulite.files.saving import FilePath, save, save_plain
from lazulite.models.hub import Repository
from lazulite.models.text import vocabulary
from lazulite.models.text.config import Config
from lazulite.models.text.tokenizer import Tokenizer
from lazulite.nn.adapters import adapted, merged_parameters
from lazulite.nn.modes import evaluating
from lazulite.nn.parameter import UnshapedParameter, describe, fits
from lazulite.nn.structure import Watch
from lazulite.nn.training_flag import any_training
from lazulite.ops.quantized import quantized_form

Quantization = Literal["int8", "int4"] | None
M = TypeVar("M", bound="PublishedModel")

# Left over from another model, any of these would change how the folder is read.
_INFLUENTIAL = (*vocabulary.FILES, "generation_config.json", "modules.json", "adapter_config.json")


def load(
    repository: Repository,
    families: Mapping[str, Callable[..., M]],
    quantize: Quantization,
    **options: Any,
) -> M:
    """The model in a repository, if its `model_type` is one of these families."""
    if quantize not in (None, "int8", "int4"):
        raise ValueError(f"quantize is 'int8', 'int4' or None, not {quantize!r}.")
    config = Config(repository.settings("config.json"), f"config.json of {repository.name}")
    config.one_of("quantization_config", None)
    model = families[config.one_of("model_type", *families, default=None)]
    return model(repository, config, **options)._load(quantize)


@dataclass
class _Descendants:
    """A model's modules. Walking it anew for each token or sentence takes half a millisecond."""

    watch: Watch
    modules: list[nn.Module]


class PublishedModel(nn.Module):
    """Its parameters have the names and shapes that they have in transformers."""

    tokenizer: Tokenizer
    head_modules: tuple[str, ...] = ()  # a classifier's, which are trained whole and not quantised
    _descendants: _Descendants | None = None

    def __init__(self, repository: Repository, config: Config) -> None:
        super().__init__()
        self.name_or_folder = repository.name
        self._repository, self._config = repository, config
        self.tokenizer = Tokenizer(repository, config)

    def inferring(self) -> AbstractContextManager[None]:
        """A block in eval mode, after which each module has its own mode back."""
        if self._descendants is None or self._descendants.watch.changed():
            self._descendants = _Descendants(Watch(self), list(self.modules())[1:])
        needed = self.training or any_training(self._descendants.modules)
        return evaluating(self) if needed else nullcontext()

    def save(self, folder: FilePath, *, dequantize: bool = False) -> None:
        """Write a folder that lazulite and transformers can load, with float32 weights.

        LoRA adapters are merged into the weights that are written. The model is not changed.
        A quantised model without adapters is written at its small size, which only lazulite can
        load, unless you ask to `dequantize` it.
        """
        folder = Path(folder).expanduser()
        copies = {
            name: path
            for name, path in self._repository.found.items()
            if name != "config.json" and ("/" in name or ".safetensors" not in name)
        }
        for name in _INFLUENTIAL:
            if name not in copies and (folder / name).exists():
                raise FileExistsError(
                    f"save: {folder} has another model's {name}, which would be read with this one."
                    "\n  fix: choose another folder, or remove that file."
                )
        settings = {k: v for k, v in self._settings().items() if k != "torch_dtype"}
        weights = {name: x.float() for name, x in merged_parameters(self)}
        small = not (dequantize or adapted(self)) and any(map(quantized_form, weights.values()))
        (save if small else save_plain)(weights, folder / "model.safetensors")
        for name, path in copies.items():
            with replacing(folder / name) as draft:
                shutil.copyfile(path, draft)
        with replacing(folder / "config.json") as draft:
            draft.write_text(json.dumps(settings | {"dtype": "float32"}, indent=2) + "\n")

    def _settings(self) -> Mapping[str, Any]:
        """What config.json must say of the model as it is now."""
        return self._config.published

    def _own_name(self, published: str) -> str | None:
        """The parameter that a file's array is for, or None if it is for none."""
        raise NotImplementedError

    def _vocabulary_paths(self) -> tuple[str, ...]:
        """Layers to quantise last, as they may be tied, and to 8 bits, as they matter most."""
        return ()

    def _complete(self) -> None:
        """Supply the parameters that a file may leave out."""

    def _load(self, quantize: Quantization) -> Self:
        """Read one array at a time. Each is quantised, if it is to be, before the next is read.

        The weights are downloaded last. So if they are cached, the small files have been asked for,
        and one that is absent when the hub cannot be reached is really absent.
        """
        waiting, modules = self._unloaded(), dict(self.named_modules())
        kept = (*self._vocabulary_paths(), *self.head_modules)
        for published, array in self._repository.weights():
            if (name := self._own_name(published)) is None:
                continue
            if (param := waiting.pop(name, None)) is None:
                raise self._misfit(f"{published}: not in the model")
            if not fits(array.shape, param.pattern):
                expected = describe(param.pattern)
                raise self._misfit(f"{name}: shape {array.shape}, but the model has {expected}")
            param.become(from_array(array, dtypes.float32, param.device))
            param.requires_grad_(quantized_form(param) is None)
            path, _, role = name.rpartition(".")
            if quantize and role == "weight" and not path.startswith(kept):
                lz.quantize(modules[path], quantize)
        self._complete()
        if missing := list(self._unloaded()):
            raise self._misfit(f"{missing[0]}: missing, as are {len(missing) - 1} more")
        for path in self._vocabulary_paths() if quantize else ():
            lz.quantize(modules[path], "int8")
        return self.eval()

    def _unloaded(self) -> dict[str, UnshapedParameter]:
        return {name: p for name, p in self.named_parameters() if isinstance(p, UnshapedParameter)}

    def _misfit(self, problem: str) -> ValueError:
        name = self._repository.name
        return ValueError(f"the weights of {name} do not fit its config.json. {problem}.")
