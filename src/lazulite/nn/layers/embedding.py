"""Layers that turn ids into vectors."""

from __future__ import annotations

from typing import Any, Self

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import init
from lazulite.nn.functional.lookup import embedding, embedding_bag, padding_row
from lazulite.nn.layers.affine import sizes
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter, UnshapedParameter
from lazulite.nn.printing import arguments, changed

__all__ = ["Embedding", "EmbeddingBag"]


class Table(Module):
    """A layer whose weight has a row for each id."""

    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        sizes(type(self).__name__, num_embeddings, embedding_dim)
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight = UnshapedParameter(shape, dtype, device)
            self.weight.draw(shape, self._fill)
            if type(self).reset_parameters is not Table.reset_parameters:
                self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight.to(device), not _freeze)
        else:
            raise ShapeError(f"Embedding: needs a weight {shape}, not {_weight.shape}.")

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *options: Any, **keywords: Any
    ) -> Self:
        """A layer with the given vectors, which are not trained unless `freeze` is false."""
        if embeddings.ndim != 2:
            raise ShapeError(f"Embedding: a weight is (rows, width), not {embeddings.shape}.")
        rows, width = embeddings.shape
        keywords["_weight"] = embeddings
        return cls(rows, width, *options, **keywords).requires_grad_(not freeze)

    def _fill(self, weight: Tensor) -> None:
        init.normal_(weight)
        if self.padding_idx is not None:
            weight[self.padding_idx] = 0

    def reset_parameters(self) -> None:
        """Draw the vectors again."""
        self.weight._redraw(self._fill)

    def extra_repr(self) -> str:
        options = changed(
            self, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False
        )
        return arguments(self.num_embeddings, self.embedding_dim, **options)

    def _printed(self) -> list[tuple[str, Any]]:
        return [part for part in super()._printed() if part[0] != "weight"]


class Embedding(Table):
    """A learnt vector for each id, from (...) to (..., embedding_dim). See `F.embedding`.

    The vectors start as standard normal numbers, and the one at `padding_idx` as zeros.
    """

    def forward(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return embedding(input, self.weight, *options)


class EmbeddingBag(Table):
    """The sum, mean or maximum of the learnt vectors in each bag of ids. See `F.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, _weight
        super().__init__(num_embeddings, embedding_dim, *options, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return embedding_bag(input, self.weight, offsets, *options, *bags)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
