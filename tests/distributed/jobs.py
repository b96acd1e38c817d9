"""What the ranks do: `jobs.py FOLDER NAME...` saves each named function's result, by rank."""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import lazulite as lz
from lazulite import distributed, nn, optim
from lazulite.data import DataLoader
from lazulite.metrics import AUC, Accuracy
from lazulite.nn import functional as F

# Batches of 12 leave one sample over, and so some ranks with nothing.
X = np.random.default_rng(0).normal(size=(37, 6)).astype(np.float32)
Y = X[:, :3].argmax(1)
RANK, RANKS = distributed.rank(), distributed.world_size()
FIRST_DRAWS = lz.initial_seed(), np.random.get_state()[1][1]  # noqa: NPY002


def mlp(*middle):
    """Its sizes are inferred, and only rank 0 has the seed that a single process has."""
    lz.manual_seed(RANK)
    return nn.Sequential(nn.Linear(8), *middle, nn.Tanh(), nn.Linear(3))


def state_of(model):
    return {key: x.numpy() for key, x in model.state_dict().items()}


def fitted(model, data, loss=F.cross_entropy, epochs=2, **options):
    opt = optim.SGD(model, lr=0.1, momentum=0.9, weight_decay=0.01)
    history = lz.fit(model, data, loss, opt, epochs, **{"progress": False, **options})
    return {**state_of(model), **history}


def shuffled():
    return DataLoader((X, Y), 12, shuffle=True)


def fit():
    model, metrics = mlp(), [Accuracy(), AUC()]
    options = {"validation": (X[:13], Y[:13]), "metrics": metrics, "clip_grad_norm": 0.5}
    result = fitted(model, shuffled(), **options)
    result |= {f"test {k}": x for k, x in lz.evaluate(model, shuffled(), metrics).items()}
    return result | {"predictions": lz.predict(model, X, batch_size=12)}


def weighted_labels(**options):
    labels = np.where(np.arange(37) % 12 < 6, -100, Y)  # whole shares are ignored
    labels[-1] = 0
    loss = partial(F.cross_entropy, weight=lz.tensor([1.0, 5.0, 0.2]))
    return fitted(mlp(), DataLoader((X, labels), 12), loss, **options)


def weighted_and_accumulated():
    return weighted_labels(accumulate=2)


def summed_and_accumulated():
    loss = partial(F.cross_entropy, reduction="sum")
    batches = [(X[:1], Y[:1]), (X[1:13], Y[1:13]), (X[13:25], Y[13:25])]
    return fitted(mlp(), batches, loss, accumulate=2)


def idle_ranks():
    """Only the last rank ever sees a sample, and so learns the sizes."""
    return fitted(mlp(), DataLoader((X[:3], Y[:3]), 1), metrics=Accuracy())


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.rare, self.unused = mlp(), nn.Linear(3), nn.Linear(6, 3)

    def forward(self, x):
        marked = x[:, :1] == X[35, 0].item()
        return self.body(x) + (self.rare(x) * marked if marked.any() else 0)


def branches():
    """One rank uses a layer in one step. In the others, weight decay must leave it alone."""
    return fitted(Branching(), DataLoader((X, Y), 12))


def plain_loop():
    model = mlp()
    opt = optim.Adam(model, lr=0.01)
    batches = distributed.parallel(shuffled(), model)
    for _ in range(2):
        for x, y in batches:
            opt.zero_grad()
            F.cross_entropy(model(x.view(len(x), -1)), y).backward()
            norm = nn.utils.clip_grad_norm_(model, 0.5)
            opt.step()
    return state_of(model) | {"norm": norm.item(), "steps": len(batches)}


def plain_loop_with_ignored_labels():
    model, labels = mlp(), np.where(np.arange(37) % 12 > 6, -100, Y)
    opt = optim.SGD(model, lr=0.1)
    for x, y in distributed.parallel(DataLoader((X, labels), 12), model):
        opt.zero_grad()
        (2 * F.cross_entropy(model(x), y)).backward()
        opt.step()
    return state_of(model)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", lz.zeros(6))

    def forward(self, x):
        self.last.copy_(x[-1])
        return x


def written_buffers():
    return fitted(nn.Sequential(Remembering(), mlp()), DataLoader((X[:36], Y[:36]), 12))


def other_passes():
    """Only the loop's own thread exchanges gradients, and only until the loop is left."""

    def slope():
        (weight * (RANK + 1)).backward()
        found, weight.grad = weight.grad.item(), None
        return found

    weight = nn.Parameter(lz.tensor(1.0))
    for _ in distributed.parallel([(X[:12], Y[:12])] * 2, weight):
        with ThreadPoolExecutor(1) as pool:
            slopes = [slope(), pool.submit(slope).result()]
        break
    return [*slopes, slope()]


def programs():
    """How many programs a warm step runs, how many are interpreted, and whether they repeat."""
    model, flushes = mlp(), []
    opt = optim.SGD(model, lr=0.1)
    for x, y in distributed.parallel([(X[:12], Y[:12])] * 6, model):
        with lz.profile() as report:
            opt.zero_grad()
            F.cross_entropy(model(x), y).backward()
            opt.step()
        flushes.append([[kernel.name for kernel in flush] for flush in report.flushes if flush])
    return len(flushes[-1]), report.interpreted, flushes[-1] == flushes[-2]


def noise():
    lz.manual_seed(0)
    norm, dropout, masks = nn.BatchNorm1d(6, momentum=None), nn.Dropout(0.5), []
    dropout.register_forward_hook(lambda _, x, y: masks.append(y.numpy() == 0))
    model = nn.Sequential(norm, dropout, nn.Linear(3))
    result = fitted(model, DataLoader((X[:36], Y[:36]), 12), epochs=1)
    return result | {"masks": masks}


def collectives():
    x, own = lz.tensor([RANK, 1.0]), lz.full((2,), RANK)
    distributed.all_reduce(x)
    distributed.broadcast(own, RANKS - 1)
    distributed.barrier()
    result = {
        "sum": x.tolist(),
        "mean": distributed.all_reduce(RANK, "mean"),
        "max": distributed.all_reduce(np.array([RANK, -RANK]), "max").tolist(),
        "tensor": own.tolist(),
        "object": distributed.broadcast({"from": RANK}),
    }
    if RANK == 1:
        with distributed.alone():
            result["alone"] = distributed.world_size(), lz.predict(mlp(), X[:4]).shape
    return result


def surroundings():
    code = "import sys, lazulite as lz; print(lz.distributed.world_size(), 'mpi4py' in sys.modules)"
    child = RANK == 0 and subprocess.check_output([sys.executable, "-c", code], text=True)
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"child": child, "draws": FIRST_DRAWS, "threads": lz.get_num_threads(), "gpu": gpu}


def refusals():
    """What each mistake raises. The ranks must still be able to carry on."""

    class Partial(lz.metrics.Metric):
        def reset(self):
            pass

    mistakes = {
        "data": lambda: lz.predict(mlp(), X + RANK),
        "metric": lambda: lz.evaluate(mlp(), (X, Y), Partial()),
        "call": distributed.barrier if RANK else lambda: distributed.all_reduce(1),
        "axes": lambda: lz.evaluate(mlp(), [(X, Y[:5])], Accuracy()),
    }
    messages = {}
    for name, mistake in mistakes.items():
        try:
            mistake()
        except Exception as error:
            messages[name] = str(error)
    return messages


class After(lz.train.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def after_step(self, run):
        if run.step == self.step:
            self.action(run)


def on_last_rank(step, action):
    return [After(step, action)] if RANK == RANKS - 1 else []


def stopped_by_one():
    return fitted(mlp(), shuffled(), callbacks=on_last_rank(2, lambda run: run.stop()))


def saving(folder, model=None, data=None, **options):
    options = {"checkpoint": folder, "resume": True, "metrics": Accuracy(), **options}
    return fitted(model or mlp(), data or shuffled(), **options)


def interrupted():
    """Ctrl-C reaches one rank. Returns that run once it is resumed, and an unbroken one."""

    def run(name, **options):
        data = DataLoader((X[:36], Y[:36]), 12, shuffle=True)
        return saving(name, mlp(nn.BatchNorm1d(), nn.Dropout(0.2)), data, **options)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        run("broken", callbacks=on_last_rank(4, lambda _: signal.raise_signal(signal.SIGINT)))
    except KeyboardInterrupt as interrupt:
        return str(interrupt), run("broken"), run("unbroken")


def killed():
    kill = on_last_rank(7, lambda _: os.kill(os.getpid(), signal.SIGKILL))
    saving("killed", checkpoint_every=2, callbacks=kill)


def resumed():
    return saving("killed", progress=True)


def bad_label():
    fitted(mlp(), DataLoader((X, np.where(np.arange(37) == 23, 7, Y)), 12))


def early_exit():
    if RANK == 1:
        sys.exit("no more for me")
    fit()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    results = {name: globals()[name]() for name in sys.argv[2:]}
    Path(f"{RANK}.pickle").write_bytes(pickle.dumps(results))
