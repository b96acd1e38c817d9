"""The base classes of metrics."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import numpy as np

from lazulite.core.errors import DeviceError
from lazulite.core.record import Composite
from lazulite.core.recording.tape import call_for
from lazulite.core.tensors.tensor import Tensor, spec_of, value_of
from lazulite.core.tensors.writes import assign_all, store
from lazulite.ops.creation import received, tensor

Array = np.ndarray[Any, Any]


class Metric:
    """A measure over many batches: `update(output, target)` for each one, then `compute()`.

    A subclass defines `reset`, `update` and `compute`. With `state_dict` and `merge` as well, it
    covers several ranks, and carries on where a run is resumed in the middle of an epoch.
    """

    higher_is_better = True
    loss_takes_logits: bool | None = None  # set by `fit` and `evaluate`, if their loss shows it

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__.lower()
        self.reset()

    def reset(self) -> None:
        """Forget all batches."""
        raise NotImplementedError(f"{type(self).__name__} does not define reset().")

    def update(self, output: Any, target: Any) -> None:
        """Count one batch. The built-in metrics only record their work, so nothing is flushed."""
        raise NotImplementedError(f"{type(self).__name__} does not define update().")

    def compute(self) -> Any:
        """The value over all batches since `reset`: a float, or else a NumPy array."""
        raise NotImplementedError(f"{type(self).__name__} does not define compute().")

    def state_dict(self) -> dict[str, Any]:
        """What has been counted so far, as data that `lz.save` takes."""
        return {}

    def merge(self, state: Mapping[str, Any]) -> None:
        """Also count the batches behind the `state_dict` of a metric with the same settings."""

    def __call__(self, output: Any, target: Any) -> Any:
        """The value for these samples alone. It starts with a `reset`."""
        self.reset()
        self.update(output, target)
        return self.compute()

    def __repr__(self) -> str:
        return f"<metric {self.name}>"

    def _nothing_seen(self) -> ValueError:
        return ValueError(f"{self.name}: there are no samples to measure.")


class Summed(Metric):
    """A metric whose state is one vector of sums. An update is recorded as one operation."""

    _op: ClassVar[Composite]

    def __init_subclass__(cls) -> None:
        cls._op = Composite(cls._updated, cls.__name__.lower())

    def __init__(self, name: str, settings: Hashable = None) -> None:
        self._static: dict[str, Any] = {"name": name, "settings": settings}
        super().__init__(name)

    @classmethod
    def _of_batch(cls, name: str, output: Tensor, target: Tensor, settings: Any) -> Tensor:
        """The sums for one batch."""
        raise NotImplementedError

    @staticmethod
    def _combined(first: Tensor, second: Tensor) -> Tensor:
        return first + second

    def _value(self, sums: Array) -> Any:
        raise NotImplementedError

    @classmethod
    def _updated(
        cls, sums: Tensor | None, output: Tensor, target: Tensor, *, name: str, settings: Any
    ) -> tuple[Tensor]:
        new = cls._of_batch(name, output, target, settings)
        if sums is not None and sums.shape != new.shape:
            raise ValueError(f"{name}: output {output.shape} does not match the earlier batches.")
        return (new if sums is None else cls._combined(sums, new),)

    def reset(self) -> None:
        self._sums: Tensor | None = None
        self.loss_takes_logits = None

    def zero_(self) -> None:
        """`reset`, but with the same tensor, which a captured step has closed over."""
        if self._sums is not None:
            zeros = np.zeros(self._sums.shape)
            store(self._sums, value_of(zeros, self._sums.dtype, self._sums.device))

    def update(self, output: Any, target: Any) -> None:
        if output.__class__ is not Tensor or target.__class__ is not Tensor:
            output, target = together(output, target)
        if self._sums is None:
            # Stored zeros give the first batch the same program as the later ones.
            [spec] = call_for(
                self._op, [None, spec_of(output), spec_of(target)], self._static
            ).outputs
            self._sums = Tensor(value_of(np.zeros(spec.shape), spec.dtype, output.device))
        # A write, so that a bad label undoes it.
        try:
            assign_all(self._op, [self._sums], (output, target), self._static)
        except DeviceError:  # the totals follow the output
            self._sums = Tensor(value_of(np.array(self._sums), self._sums.dtype, output.device))
            assign_all(self._op, [self._sums], together(output, target), self._static)

    def compute(self) -> Any:
        if self._sums is None or not (sums := np.array(self._sums)).any():
            raise self._nothing_seen()
        return self._value(sums)

    def state_dict(self) -> dict[str, Any]:
        return {} if self._sums is None else {"sums": np.array(self._sums)}

    def merge(self, state: Mapping[str, Any]) -> None:
        if state:
            sums = tensor(state["sums"], device="cpu")
            self._sums = sums if self._sums is None else self._combined(self._sums.cpu(), sums)


def together(output: Any, target: Any) -> tuple[Tensor, Tensor]:
    """A metric's arguments as tensors, on the device of the output. An array's is the CPU."""
    output = output if isinstance(output, Tensor) else tensor(output, device="cpu")
    return output, received(target, output.device)
