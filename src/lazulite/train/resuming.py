"""Resuming under a script that may have changed since its checkpoint was written.

A checkpoint keeps the `setup` that the script gave when the run began. What the script still gives
alike takes its saved value, which a schedule or a callback may have moved since. What it now gives
otherwise is followed if its meaning is plain, and is refused if not.

Each function here changes the saved state, which the run then loads.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from lazulite.optim import lr_scheduler
from lazulite.train.callbacks import EarlyStopping, Schedule, is_built_in
from lazulite.train.fingerprint import differ, fingerprint
from lazulite.train.run import Run

State = dict[str, Any]


def setup_of(run: Run) -> State:
    """What the script asks for."""
    schedule, stopping = _one(run, Schedule), _one(run, EarlyStopping)
    loss = getattr(run.objective.loss, "func", run.objective.loss)
    return {
        "epochs": run.epochs,
        "data": fingerprint(run.data),
        "validation data": None if run.validation is None else fingerprint(run.validation),
        "optimizer": type(run.optimizer).__name__,
        "groups": _groups(run),
        "scheduler": schedule and f"{type(schedule.scheduler).__name__} by {schedule.every}",
        "schedule": schedule and copy.deepcopy(schedule.state_dict()),
        "monitor": stopping and (stopping.monitor or run.main_loss),
        "patience": stopping and stopping.patience,
        "loss": getattr(loss, "__name__", type(loss).__name__),
        "batch_size": getattr(run.data, "batch_size", None),
        "shuffle": bool(getattr(run.data, "shuffle", False)),
        "accumulate": run.accumulate,
        "clip_grad_norm": run.clip_grad_norm,
    }


def reconcile(run: Run, given: State, state: State) -> State:
    """Make a saved state follow the `given` setup. Returns the setup to save from now on.

    If that cannot be done, a ValueError names what differs.
    """
    began = state.get("setup") or _assumed(run, given, state)
    _refuse_another_run(given, began, state)
    setup = given | {"groups": copy.deepcopy(began["groups"]), "schedule": began["schedule"]}
    options = ("loss", "batch_size", "accumulate", "clip_grad_norm")
    changed = [name for name in options if given[name] != began[name]]
    schedule = _one(run, Schedule)
    ahead = schedule is not None and _is_ahead(schedule, given, began, state)
    changed += _follow_optimizer(given, setup, state, scheduled=ahead)
    if schedule is not None and not ahead:
        changed += _follow_schedule(run, given, began, setup, state, new_rate="lr" in changed)
    _follow_patience(given, began, state)
    if changed and "setup" in state and (state["stopped"] or state["epoch"] >= run.epochs):
        raise ValueError(
            f"that run is over, so no step would use the change in {', '.join(changed)}.\n"
            "  fix: ask for more epochs, or give fit another folder."
        )
    return setup


def _assumed(run: Run, given: State, state: State) -> State:
    """The setup of a checkpoint that has none. The script's settings hold, where that is safe."""
    saved = state["optimizer"]["param_groups"]
    if _has_users_callbacks(run):  # which may have moved the rate
        saved = [old | {"lr": new["lr"]} for old, new in zip(saved, given["groups"], strict=False)]
    scheduled = any(name.endswith("Schedule.0") for name in state["callbacks"])
    scheduler = given["scheduler"] or "a schedule" if scheduled else None
    schedule = given["schedule"] and {"last_epoch": given["schedule"].get("last_epoch")}
    return given | {"groups": saved, "scheduler": scheduler, "schedule": schedule}


def _refuse_another_run(given: State, began: State, state: State) -> None:
    fixed = ["optimizer", "scheduler"]
    fixed += ["monitor"] * bool(given["monitor"] and began["monitor"])
    fixed += ["batch_size", "shuffle"] * ("unfinished" in state)  # in the middle of an epoch
    causes = [
        f"its {name} was {began[name]}, and is now {given[name]}"
        for name in fixed
        if given[name] != began[name]
    ]
    if len(given["groups"]) != len(began["groups"]):
        causes.append(f"its optimizer had {len(began['groups'])} groups of parameters")
    causes += [
        f"it had other {name}"
        for name in ("data", "validation data")
        if given[name] and began[name] and differ(given[name], began[name])
    ]
    if 0 < given["epochs"] < state["epoch"]:
        causes.append(f"it has done {state['epoch']} epochs, and not only {given['epochs']}")
    if causes:
        raise ValueError(
            f"{'; '.join(causes)}.\n  fix: make the script as it was, and seed whatever splits the"
            ' data. Or start a new run in another folder, from this checkpoint\'s "model".'
        )


def _follow_optimizer(given: State, setup: State, state: State, scheduled: bool) -> list[str]:
    """Take each setting that is neither the first nor the saved one. Returns their names."""
    moved = ("lr", "momentum", "betas") if scheduled else ()
    changed: dict[str, None] = {}
    groups = zip(given["groups"], setup["groups"], state["optimizer"]["param_groups"], strict=True)
    for now, first, saved in groups:
        for name, x in now.items():
            if name not in moved and not (_same(x, first.get(name)) or _same(x, saved.get(name))):
                first[name] = saved[name] = x
                changed[name] = None
    return list(changed)


def _is_ahead(schedule: Schedule, given: State, began: State, state: State) -> bool:
    """Whether the scheduler is the failed run's own, which went on after the checkpoint."""
    now, first, saved = given["schedule"], began["schedule"], state["callbacks"][_name(schedule)]
    if "last_epoch" not in now:  # not one of lazulite's, so its settings cannot be told apart
        if "setup" in state and not (_same(now, first) or _same(now, saved)):
            raise ValueError("its scheduler had other settings, or was at another point")
        return True
    if now["last_epoch"] in (first["last_epoch"], saved["last_epoch"]):
        return False
    if schedule.every == "step":  # or else it is ahead only if the epoch's saving failed
        schedule.load_state_dict(saved)
        for _ in range(now["last_epoch"] - saved["last_epoch"]):
            schedule.scheduler.step()
        reached = schedule.state_dict()
        schedule.load_state_dict(now)
        if not _same(reached, now):
            raise ValueError(
                "its scheduler or learning rate was changed after it was saved.\n"
                "  fix: make a new optimizer and scheduler, with the settings that you want."
            )
    return True


def _follow_schedule(
    run: Run, given: State, began: State, setup: State, state: State, new_rate: bool
) -> list[str]:
    """Go on from where the script's schedule would be by now, if that is not the saved one."""
    schedule = _one(run, Schedule)
    scheduler, now = schedule.scheduler, given["schedule"]
    saved = state["callbacks"][_name(schedule)]
    behind = saved["last_epoch"] - now["last_epoch"]
    unchanged = _same(now, began["schedule"]) or _same(now, saved)
    # A state does not show a schedule's functions, which often depend on the number of epochs.
    may_differ = given["epochs"] != began["epochs"] and (
        isinstance(scheduler, lr_scheduler.LambdaLR) or not _has_users_callbacks(run)
    )
    if unchanged and not (may_differ or new_rate):
        return []
    if not 0 <= behind <= state["step"]:
        raise ValueError(f"its scheduler was at {saved['last_epoch']}, which this one cannot reach")
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        for loss in state["history"][run.main_loss][-behind:] if behind else ():
            scheduler.step(loss)
    else:
        for _ in range(behind):
            scheduler.step()
    state["callbacks"][_name(schedule)] = schedule.state_dict()
    groups = zip(given["groups"], _groups(run), state["optimizer"]["param_groups"], strict=True)
    for before, after, group in groups:
        group |= {k: x for k, x in after.items() if k == "lr" or not _same(x, before.get(k))}
    if unchanged:
        return []
    if now["last_epoch"] == began["schedule"]["last_epoch"]:
        setup |= {"schedule": now, "groups": given["groups"]}
    return ["the schedule"]


def _follow_patience(given: State, began: State, state: State) -> None:
    """A run that ran out of patience goes on if it is given more."""
    if (best := state["callbacks"].get("EarlyStopping.0")) and began["patience"]:
        waited = state["epoch"] - best["epoch"]
        if began["patience"] <= waited < (given["patience"] or np.inf):
            state["stopped"] = False


def _groups(run: Run) -> list[State]:
    groups = run.optimizer.param_groups
    return [{k: copy.deepcopy(x) for k, x in group.items() if k != "params"} for group in groups]


def _one(run: Run, kind: type) -> Any:
    return next((callback for callback in run.callbacks if isinstance(callback, kind)), None)


def _name(schedule: Schedule) -> str:
    return f"{type(schedule).__name__}.0"


def _has_users_callbacks(run: Run) -> bool:
    return not all(map(is_built_in, run.callbacks))


def _same(a: Any, b: Any) -> bool:
    """Equality that takes lists for tuples, and tensors for arrays, as a file may."""
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(np.array_equal(a, b))
