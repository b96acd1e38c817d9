"""`torch.amp`, on `lz.autocast`. Tensors stay float32, so results are more exact than PyTorch's."""

from __future__ import annotations

from contextlib import ContextDecorator, ExitStack
from contextvars import ContextVar
from typing import Any, Self

import lazulite as lz
from lazulite.compat.inert import decorator

# tf32 keeps the ten bits of fraction that float16 has.
_PRECISIONS = {lz.bfloat16: "bfloat16", lz.float16: "tf32"}
_active: ContextVar[tuple[str, lz.dtype] | None] = ContextVar("autocast", default=None)

custom_fwd = custom_bwd = decorator


def _present(device_type: str) -> bool:
    return device_type in ("cpu", lz.preferred_device().type)


class autocast(ContextDecorator):
    """Let a block's products round their operands, if the machine has such a device."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
    ) -> None:
        self.device_type, self.dtype = device_type, dtype or get_autocast_dtype(device_type)
        self.enabled = enabled and self.dtype in _PRECISIONS
        self._open: list[ExitStack] = []  # programs make one of these, and use it for every step

    def __enter__(self) -> Self:
        self._open.append(stack := ExitStack())
        if _present(self.device_type):
            chosen = (self.device_type, self.dtype) if self.enabled else None
            stack.callback(_active.reset, _active.set(chosen))
            stack.enter_context(lz.autocast(_PRECISIONS[self.dtype] if chosen else "float32"))
        return self

    def __exit__(self, *error: object) -> None:
        self._open.pop().close()


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this is inside an `autocast` block for such a device."""
    active = _active.get()
    return active is not None and active[0] == device_type


def get_autocast_dtype(device_type: str) -> lz.dtype:
    """The type that the enclosing block asked for, or else the device's default."""
    active = _active.get()
    if active is not None and active[0] == device_type:
        return active[1]
    return lz.bfloat16 if device_type == "cpu" else lz.float16


class GradScaler:
    """Loss scaling. float32 gradients do not need it, but a program can see the scaled values."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and _present(device)
        self._state: dict[str, Any] = {
            "scale": init_scale,
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        self._finite: dict[int, bool] = {}  # for each optimizer unscaled since the last update

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._state["scale"] if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return float(self._state["growth_factor"])

    def get_backoff_factor(self) -> float:
        return float(self._state["backoff_factor"])

    def get_growth_interval(self) -> int:
        return int(self._state["growth_interval"])

    def scale(self, outputs: Any) -> Any:
        if isinstance(outputs, list | tuple):
            return type(outputs)(map(self.scale, outputs))
        return outputs * self.get_scale() if self._enabled else outputs

    def unscale_(self, optimizer: Any) -> None:
        if not self._enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError("unscale_: this optimizer was unscaled since the last update().")
        params = (param for group in optimizer.param_groups for param in group["params"])
        with lz.no_grad():
            grads = [p.grad.div_(self.get_scale()) for p in params if p.grad is not None]
            self._finite[id(optimizer)] = all([grad.isfinite().all() for grad in grads])  # noqa: C419 (one program)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        return optimizer.step(*args, **kwargs) if self._finite.get(id(optimizer), True) else None

    def update(self, new_scale: float | None = None) -> None:
        state = self._state
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not all(self._finite.values()):
            state["scale"] *= state["backoff_factor"]
            state["_growth_tracker"] = 0
        elif self._enabled:
            state["_growth_tracker"] = (state["_growth_tracker"] + 1) % state["growth_interval"]
            state["scale"] *= 1 if state["_growth_tracker"] else state["growth_factor"]
        self._finite.clear()

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state.update(state_dict)


def _for_device(device_type: str) -> type:
    """The older namespaces, such as `torch.cuda.amp`, in which the device is implied."""

    class Scaler(GradScaler):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(device_type, *args, **kwargs)

    def block(enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> Any:
        return autocast(device_type, dtype, enabled)

    names = {"GradScaler": Scaler, "autocast": block}
    return type(device_type, (), {**names, "custom_fwd": decorator, "custom_bwd": decorator})


Cpu, Cuda = _for_device("cpu"), _for_device("cuda")
