"""Where lazulite departs from PyTorch on purpose, and the switch that takes those departures away.

`lazulite run` sets the switch, because a program that was written for PyTorch must get PyTorch's
result or an error. Code that departs names its `Difference`. It asks `holds()` if it can also give
PyTorch's result, and calls `refuse()` if PyTorch has none to give.
"""

from __future__ import annotations

from enum import Enum

_strict = False


class Difference(Enum):
    """Each departure, described as what lazulite does. `docs/pytorch.md` lists them all."""

    UNSHARED_ARRAYS = "a tensor that shares no memory with its NumPy array"
    OWN_SPELLING = "shapes and dtypes that print without PyTorch's name"
    DEVICE_AS_NAME = "a device that equals its name"
    ANY_VIEW = "`view` of a tensor whose elements are not laid out for that shape"
    REVERSED_SLICE = "a slice with a negative step"
    AMBIGUOUS_BYTES = "a uint8 index that is refused"
    NESTED_INDEX = "a list of lists or tensors as a single index"
    STACKED_ELEMENTS = "tensors of one element that keep their dimensions in a list"
    SAVED_VALUES = "a gradient that ignores later writes through `.data`"
    ZERO_GRADIENTS = "a zero gradient that stays zero where the slope is infinite or NaN"
    MATCHED_SHAPES = "a loss that matches up shapes (N, 1) and (N,)"
    LOOSE_LABELS = "labels that are not int64, or that have an extra dimension"
    NAN_PROBABILITIES = "a NaN in the input of `binary_cross_entropy`"
    PLAIN_CONTAINERS = "layers and parameters that are found in a plain list, tuple or dict"
    ARRAY_INPUT = "a NumPy array that becomes a tensor on its way into a module"
    LAYER_ACTIVATION = "a layer that applies its `activation` attribute"
    REQUIRED_DIM = "`softmax` that needs its `dim`"
    MIXED_INPUT = "input of another floating-point type than a layer's weight"
    SINGLE_VALUE_NORM = "batch norm in training, with one value for each channel"
    EXACT_RESIZING = "a fractional `scale_factor` that leaves a size as it is, or doubles it"
    IMPLIED_MASK = "`is_causal=True` without a mask"
    EMPTY_ATTENTION = "attention weights of zero for a row whose keys are all masked"
    DEFAULT_DEVICE = "tensors that load onto the default device, wherever they were saved"
    FULL_BACKWARD_HOOKS = "`register_backward_hook` that is given the gradients of the inputs"
    TUPLE_BATCHES = "batches that are tuples, and a tuple of arrays as a data set"
    WORKER_THREADS = "a loader whose workers are threads"
    UPRIGHT_PHOTOS = "a folder of photos that are turned upright, and put on white"
    KEPT_PLACE = "a layer that keeps the place of the None that it replaces, among the attributes"
    COPIED_GROUPS = "an optimizer that copies the dicts of its groups"
    RESTORED_RATES = "a schedule that restores its optimizer's rates"
    RATE_ATTRIBUTE = "an optimizer whose `lr` attribute is the learning rate of its groups"
    SINGLE_UPDATES = "one update of a parameter that an optimizer's group lists twice"
    ANY_ATTRIBUTE = "layers and parameters that are found although they bypassed `__setattr__`"
    CONVERTED_BUFFERS = "a module's `to` that converts the very tensors that are its buffers"
    CALLED_PROJECTION = "attention that calls its `out_proj`, with any hooks"
    COMPUTED_PADDING = "an encoder's outputs at padded positions in inference"
    DEFERRED_FAILURES = "a factorization that raises only when the pending work runs"
    CLOSED_OVER = "a reentrant checkpoint that has a gradient although its inputs need none"
    INDEX_ARRAYS = "a subset that turns its indices into an array"

    def holds(self) -> bool:
        """Whether to do as lazulite does, rather than as PyTorch does."""
        return not _strict

    def refuse(self, fix: str | None = None) -> None:
        """Raise if the program must get PyTorch's result."""
        if _strict:
            raise RuntimeError(
                f"`lazulite run` follows PyTorch, which rules out {self.value}."
                + (f"\n  fix: {fix}" if fix else "")
            )


def set_strict(strict: bool) -> None:
    """Take every difference away, or bring them all back. This holds for all threads.

    Composites that were traced before keep the answers that they got, until they are forgotten.
    """
    global _strict
    _strict = strict
