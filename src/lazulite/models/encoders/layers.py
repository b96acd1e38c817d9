"""What the families of encoders share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import lazulite as lz
from lazulite import nn
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.text.config import Config
from lazulite.models.text.layers import merge_heads, split_heads
from lazulite.nn import functional as F

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "relu": F.relu}
ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), partial(F.gelu, approximate="tanh"))


class Group(nn.Module):
    """Layers under a common name, so that their paths are the published ones."""

    def __init__(self, **layers: nn.Module) -> None:
        super().__init__()
        for name, layer in layers.items():
            self.add_module(name, layer)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Stack(nn.Module):
    """Blocks that each read the result of the last."""

    def __init__(self, blocks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layer = nn.ModuleList(blocks)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        for block in self.layer:
            x = block(x, mask)
        return x


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, size: int, p: float) -> Tensor:
    """Attention on (batch, length, heads * size) to the tokens in `mask`, with dropout `p`."""
    # A composite is recorded as one call, but it cannot draw random numbers.
    return (_attention if p else _attention_at_once)(q, k, v, mask, head_size=size, p=p)


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *, head_size: int, p: float
) -> Tensor:
    q, k, v = (split_heads(x, head_size) for x in (q, k, v))
    visible = None if mask is None else mask[..., None, None, :]
    return merge_heads(F.scaled_dot_product_attention(q, k, v, visible, p))


_attention_at_once = composite(_attention)


def new_dense(config: Config, inputs: int, outputs: int) -> nn.Linear:
    """A layer of a new head, which starts as it does in transformers."""
    deviation = config.positive("initializer_range", 0.02)
    layer = nn.Linear(inputs, outputs).initialize(partial(nn.init.normal_, std=deviation))
    lz.sync()
    return layer
