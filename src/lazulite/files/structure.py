"""Nested plain data, parted into named tensors and the JSON that says where they go."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import tensor

MAX_DEPTH = 64
RESERVED = "__metadata__"  # safetensors keeps this name for itself

_SCALARS = (type(None), bool, int, float, str)


def take_apart(data: Any, tensors: dict[str, Tensor], path: tuple[Any, ...] = ()) -> Any:
    """`data` as JSON values. Its tensors go into `tensors`, named by their paths."""
    name = ".".join(map(str, path))
    if len(path) > MAX_DEPTH:
        raise ValueError(f"save: the data holds itself, or is nested more than {MAX_DEPTH} deep.")
    if isinstance(data, np.generic):
        data = data.item()
    if isinstance(data, _SCALARS):
        return data
    if isinstance(data, Tensor | np.ndarray):
        while name in tensors or name == RESERVED:
            name += "'"
        tensors[name] = data if isinstance(data, Tensor) else tensor(data, device="cpu")
        return {"tensor": name}
    if isinstance(data, list | tuple):
        items = [take_apart(x, tensors, (*path, i)) for i, x in enumerate(data)]
        return items if isinstance(data, list) else {"tuple": items}
    if isinstance(data, Mapping) and all(isinstance(key, _SCALARS) for key in data):
        return {"dict": [[key, take_apart(x, tensors, (*path, key))] for key, x in data.items()]}
    raise TypeError(
        f"save: cannot store the {type(data).__name__} at {name or 'the top'}. A file holds"
        " tensors, arrays, numbers, text and None, in lists, tuples and dicts with plain keys."
    )


def put_together(node: Any, tensors: dict[str, Tensor], depth: int = 0) -> Any:
    """The inverse of `take_apart`. It uses up `tensors`, and raises ValueError for other input."""
    if depth > MAX_DEPTH:
        raise ValueError(f"its data is nested more than {MAX_DEPTH} deep")
    if isinstance(node, _SCALARS):
        return node
    match node:
        case list():
            return [put_together(x, tensors, depth + 1) for x in node]
        case {"tensor": str(name)} if name in tensors:
            return tensors.pop(name)
        case {"tuple": list(items)}:
            return tuple(put_together(items, tensors, depth))
        case {"dict": list(pairs)} if all(map(_is_pair, pairs)):
            return {key: put_together(x, tensors, depth + 1) for key, x in pairs}
    raise ValueError(f"its header has an entry that fits nothing: {node!s:.60}")


def _is_pair(node: Any) -> bool:
    return isinstance(node, list) and len(node) == 2 and isinstance(node[0], _SCALARS)
