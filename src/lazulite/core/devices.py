"""Devices, and the contract between the recorder and the back end that runs each one."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lazulite.core.errors import DeviceError, DTypeError
from lazulite.core.ir.dtypes import DType, float32, float64
from lazulite.core.strictness import Difference

if TYPE_CHECKING:
    from lazulite.core.ir.graph import Spec
    from lazulite.core.job import Job, Recording


class Buffer(Protocol):
    """A device's memory for one value."""

    @property
    def device(self) -> Device: ...

    @property
    def descriptor(self) -> Hashable:
        """Everything about the buffer that a program may depend on: shape, type and layout."""

    def read(self) -> np.ndarray[Any, Any]:
        """The contents as an array. It may share the memory, and is valid while the buffer is.

        It waits for work that is under way, and raises as `Backend.wait` does.
        """


class Program(Protocol):
    """Runs one `Job`, on any buffers with the descriptors that it was made for."""

    @property
    def descriptors(self) -> Sequence[Hashable]:
        """The descriptors with which it wants its sources. It may ask to have a weight repacked."""

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        """Read `buffers` at the work's sources, and fill it in at the work's results.

        A program may overwrite reusable sources, so it must not run twice. It therefore sets
        `completion.status` once the results are whole, even if Ctrl-C arrives at that moment.
        If it raises for any other reason, no source has changed.

        It may return once the work is under way. A check that fails after that, as on a GPU, must
        keep the `replaces` pairs at their old values until `Backend.wait` has raised.
        """


class Backend(Protocol):
    """What runs one device. The module `lazulite.backends.<type>` has two names for this.

    `Backend(index)` opens a device, or raises an error that says what is missing.
    `device_count()` says how many devices are worth using. It never raises, and where there is
    none, both it and importing the module are quick.
    """

    lacks: frozenset[DType]  # the types that users' tensors cannot have here

    def wait(self) -> None:
        """Return when all queued work is done. Raise, once, the first error that it met."""

    def store(self, array: np.ndarray[Any, Any], spec: Spec) -> Buffer:
        """Copy an array in, converting it to the spec's type."""

    def convert(self, buffer: Any, descriptor: Any) -> Buffer:
        """A copy of a buffer in a form that a program asked for."""

    def interpret(self, job: Job) -> Program:
        """A program that is ready at once, and whose failed checks raise the user's error."""

    def compile(self, job: Job) -> Program:
        """A program that runs fast, and whose failed checks raise `CheckFailed`."""


_TYPES = ("cuda", "mps", "cpu")  # fastest first
_NAME = re.compile(r"(cpu|meta|mps|xla|xpu)(?::0)?|cuda(?::([0-9]{1,4}))?")


class Device:
    """Where a tensor lives: "cpu", "cuda", "cuda:1" or "mps". With no name, the default device.

    There is one object for each device, and it compares equal to its names: `x.device == "cpu"`.
    One that this machine lacks can be named. Using it raises, and says what is missing.
    """

    name: str
    type: str
    index: int | None  # only CUDA devices are numbered

    def __new__(
        cls, name: Device | str | int | None = None, index: int | None = None, *, type: Any = None
    ) -> Device:
        name = type or name
        if index is not None:
            name = f"{name}:{index}"
        if name is None or isinstance(name, Device):
            return name or default
        full = _full_name(name)
        if full is None:
            raise DeviceError(f"{name!r} is not a device: use 'cpu', 'cuda', 'cuda:N' or 'mps'.")
        return _named.get(full) or cls._name(full)

    @classmethod
    def _name(cls, name: str) -> Device:
        device = super().__new__(cls)
        device.name = name
        device.type, _, number = name.partition(":")
        device.index = int(number) if number else None
        return _named.setdefault(name, device)

    @cached_property
    def backend(self) -> Backend:
        module = _module(self.type)
        if module is None:
            raise DeviceError(f"device {self.name!r} is not available: it has no back end.")
        backend: Backend = module.Backend(self.index or 0)
        return backend

    def check(self, dtype: DType) -> None:
        """Raise if tensors on this device cannot have the type."""
        if dtype in self.backend.lacks:
            raise DTypeError(
                f"{self.name!r} has no {dtype.name}.\n"
                "  fix: pass dtype=lz.float32, or keep this tensor on the CPU."
            )

    def nearest(self, dtype: DType) -> DType:
        """The type for an array that stands in for a tensor. Its float64 may have to give way."""
        return float32 if dtype is float64 and dtype in self.backend.lacks else dtype

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and Difference.DEVICE_AS_NAME.holds():
            return _full_name(other) == self.name
        return other is self

    def __enter__(self) -> Device:
        """Make this the default device for a block."""
        before = default
        set_default_device(self)
        _outer_defaults.append(before)
        return self

    def __exit__(self, *error: object) -> None:
        set_default_device(_outer_defaults.pop())

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.name,)


def _full_name(name: Any) -> str | None:
    """The one spelling of a device's name. As in PyTorch, a bare number is a CUDA device."""
    found = _NAME.fullmatch(f"cuda:{name}" if type(name) is int else str(name))
    return None if found is None else found[1] or f"cuda:{int(found[2] or 0)}"


def _module(kind: str) -> Any:
    name = f"lazulite.backends.{kind}"
    return importlib.util.find_spec(name) and importlib.import_module(name)


_outer_defaults: list[Device] = []
_named: dict[str, Device] = {}
default = CPU = Device("cpu")
opened = {"cpu": CPU}  # the devices that have been used; the CPU's back end loads when needed


def device(name: Device | str | int | None = None, index: int | None = None) -> Device:
    """A device that is about to be used. If this machine lacks it, this raises."""
    found = default if name is None is index else Device(name, index)
    if found.name not in opened:
        found.backend.wait()
        opened[found.name] = found
    return found


def device_count(kind: str) -> int:
    """How many devices of a type this machine has."""
    module = _module(kind)
    return module.device_count() if module else 0


def wait() -> None:
    """Wait for the work that has been queued on every device."""
    for each in list(opened.values()):
        each.backend.wait()


def preferred_device() -> Device:
    """The fastest device of this machine: an NVIDIA GPU, Apple silicon's GPU, or else the CPU."""
    return device(next(filter(device_count, _TYPES)))


def set_default_device(name: Device | str | int | None) -> None:
    """Choose where new tensors and parameters are made, in all threads. None is the CPU."""
    global default
    default = CPU if name is None else device(name)


def get_default_device() -> Device:
    """Where new tensors and parameters are made."""
    return default
