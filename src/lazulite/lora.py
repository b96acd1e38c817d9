"""Fine-tuning with low-rank adapters (LoRA), which are saved and loaded in PEFT's format."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

from lazulite.files.atomic import replacing
from lazulite.files.saving import FilePath, arrays_in, save_plain
from lazulite.models.hub import Repository
from lazulite.models.text.config import Config
from lazulite.nn import adapters
from lazulite.nn.adapters import Adapter, Model, add, merge, remove
from lazulite.nn.module import Module
from lazulite.ops.creation import tensor

__all__ = ["add", "load", "merge", "remove", "save"]

_CONFIG, _WEIGHTS, _PREFIX = "adapter_config.json", "adapter_model.safetensors", "base_model.model."
# Variants of the method, each of which computes something else from the same two matrices.
_VARIANTS = (
    "use_dora", "use_qalora", "use_bdlora", "lora_bias", "layer_replication", "target_parameters",
    "alora_invocation_tokens", "trainable_token_indices", "arrow_config", "kasa_config",
)  # fmt: skip


def save(model: Module, folder: FilePath) -> None:
    """Write a model's adapters, and all else that training can change, as a folder for PEFT."""
    layers, folder = adapters.expected(model), Path(folder).expanduser()
    buffers = {name for name, _ in model.named_buffers()}
    tensors, whole = {}, set()
    for name, x in model.state_dict(keep_vars=True).items():
        owner, _, last = name.rpartition(".")
        if isinstance(model.get_submodule(owner), Adapter):
            tensors[f"{owner.removesuffix('lora')}lora_{last}.weight"] = x
        elif x.requires_grad or name in buffers:
            tensors[f"{owner}.base_layer.{last}" if owner in layers else name] = x
            whole |= {owner} if x.requires_grad and owner and owner not in layers else set()

    first = next(iter(layers.values()))
    rank, alpha = _rank_and_alpha(first)
    others = {p: both for p, m in layers.items() if (both := _rank_and_alpha(m)) != (rank, alpha)}
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": getattr(model, "name_or_folder", None),
        "r": rank,
        "lora_alpha": alpha,
        "lora_dropout": first.lora.dropout,
        "rank_pattern": {path: both[0] for path, both in others.items()},
        "alpha_pattern": {path: both[1] for path, both in others.items()},
        "fan_in_fan_out": adapters.is_transposed(first),
        "target_modules": "|".join(map(re.escape, layers)),  # a list would match paths' ends
        "modules_to_save": sorted(whole) or None,
    }
    save_plain({_PREFIX + name: x for name, x in tensors.items()}, folder / _WEIGHTS)
    with replacing(folder / _CONFIG) as draft:
        draft.write_text(json.dumps(config, indent=2) + "\n")


def _rank_and_alpha(layer: Any) -> tuple[int, float]:
    rank = len(layer.lora.A)
    return rank, layer.lora.scale * rank


def load(model: Model, name_or_folder: FilePath) -> Model:
    """Give a model the adapters in a folder or on the hub, as if `add` had been called.

    They come from `save` or from PEFT. If any does not fit, the model is not changed.
    """
    adapters.check_unadapted(model)
    repository = Repository(name_or_folder, (_CONFIG,), _WEIGHTS)
    config = Config(repository.settings(_CONFIG), f"{_CONFIG} of {repository.name}")
    config.one_of("peft_type", "LORA", default=None)
    # The other ways to start, such as PiSSA, change the base model's weights too.
    config.one_of("init_lora_weights", True, False, "gaussian", "eva", "orthogonal")
    for key in _VARIANTS:
        if config.values.get(key):
            config.refuse(key, "only plain LoRA")
    path = repository.file(_WEIGHTS, " Pickles are never loaded, because they can run code.")
    arrays = {name.removeprefix(_PREFIX): array for name, array in arrays_in(path)}

    def misfit(problem: str) -> ValueError:
        return ValueError(f"the adapters of {repository.name} do not fit this model: {problem}.")

    modules, found = dict(model.named_modules()), []
    for name in [name for name in arrays if f".{name}".endswith(".lora_A.weight")]:
        stem = name.removesuffix("lora_A.weight")
        a, b = arrays.pop(name), arrays.pop(f"{stem}lora_B.weight", None)
        layer: Any = modules.get(place := stem.removesuffix("."))
        if layer is None or not adapters.is_adaptable(layer):
            raise misfit(f"it has no layer {place} that takes one")
        rank = len(a) if a.size and a.ndim else 1
        if b is None or (a.shape, b.shape) != adapters.shapes_for(place, layer, rank):
            raise misfit(f"those of {place} are not for a weight {tuple(layer.weight.shape)}")
        first, second = (tensor(x, layer.weight.dtype, layer.weight.device) for x in (a, b))
        found.append((layer, first, second, _scale(config, place, rank)))
    if not found:
        raise misfit("there are none")

    dropout, state = config.probability("lora_dropout", 0), model.state_dict(keep_vars=True)
    rest = {name.replace(".base_layer.", "."): array for name, array in arrays.items()}
    if unknown := rest.keys() - state.keys():
        raise misfit(f"it has no {min(unknown)}")
    try:
        model.load_state_dict(rest, strict=False)
    except RuntimeError as error:
        raise misfit(str(error).splitlines()[1].strip()) from None
    model.requires_grad_(False).zero_grad()
    for name, param in model.named_parameters():
        param.requires_grad_(name in rest)
    for each in found:
        Adapter(*each, dropout)
    return model


def _scale(config: Config, path: str, rank: int) -> float:
    alpha, patterns = config.positive("lora_alpha", 8), config.part("alpha_pattern")
    for pattern in patterns.values:
        if re.fullmatch(rf"(.*\.)?({pattern})", path):
            alpha = patterns.positive(pattern)
            break
    return alpha / (math.sqrt(rank) if config.one_of("use_rslora", False, True) else rank)
