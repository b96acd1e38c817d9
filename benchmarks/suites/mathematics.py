"""Transforms of functions, distributions, special functions, linear algebra and the FFT."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from benchmarks.frameworks.torchlike import load
from benchmarks.harness import Options, isolated, median_seconds
from benchmarks.report import print_comparison

Job = Callable[[], Any]  # it returns tensors, in a list


def per_sample_gradients(lib: Any, model: Any, x: Any) -> Job:
    labels = lib.randint(0, 10, (len(x),))
    params = {name: p.detach() for name, p in model.named_parameters()}

    def loss(params: Any, sample: Any, label: Any) -> Any:
        scores = lib.func.functional_call(model, params, (sample[None],))
        return lib.nn.functional.cross_entropy(scores, label[None])

    each = lib.func.vmap(lib.func.grad(loss), in_dims=(None, 0, 0))
    return lambda: list(each(params, x, labels).values())


def mlp(nn: Any, *sizes: int) -> Any:
    layers = [x for pair in pairwise(sizes) for x in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def cnn(nn: Any) -> Any:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(800, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def transformer(nn: Any) -> Any:
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)
    return nn.Sequential(nn.Embedding(500, 64), layer, nn.Flatten(), nn.Linear(64 * 32, 10))


def laplacians(lib: Any) -> Job:
    model, points = mlp(lib.nn, 2, 64, 64, 1), lib.randn(256, 2)
    second = lib.func.vmap(lib.func.hessian(lambda x: model(x)[0]))
    return lambda: lib.autograd.grad(second(points).square().mean(), [model[0].weight])


def policy_loss(lib: Any, make: Callable[[Any], Any]) -> Job:
    scores = lib.randn(256, 6, requires_grad=True)

    def job() -> Any:
        policy = make(scores)
        loss = policy.log_prob(policy.sample()).mean() + policy.entropy().mean()
        return lib.autograd.grad(loss, [scores])

    return job


def on(x: Any, function: Callable[[Any], Any]) -> Job:
    return lambda: [function(x)]


def covariance(lib: Any, n: int) -> Any:
    x = lib.randn(n, n)
    return x @ x.T / n + lib.eye(n)


JOBS: dict[str, Callable[[Any], Job]] = {
    "per-sample gradients, small MLP": lambda lib: per_sample_gradients(
        lib, mlp(lib.nn, 20, 32, 10), lib.randn(32, 20)
    ),
    "per-sample gradients, MLP": lambda lib: per_sample_gradients(
        lib, mlp(lib.nn, 784, 256, 10), lib.randn(64, 784)
    ),
    "per-sample gradients, CNN": lambda lib: per_sample_gradients(
        lib, cnn(lib.nn), lib.randn(64, 1, 28, 28)
    ),
    "per-sample gradients, transformer": lambda lib: per_sample_gradients(
        lib, transformer(lib.nn), lib.randint(0, 500, (32, 32))
    ),
    "Jacobian of an MLP": lambda lib: on(
        lib.randn(128), lib.func.jacrev(mlp(lib.nn, 128, 256, 128))
    ),
    "gradient of 256 Hessians": laplacians,
    "Categorical policy loss": lambda lib: policy_loss(
        lib, lambda x: lib.distributions.Categorical(logits=x)
    ),
    "Normal policy loss": lambda lib: policy_loss(
        lib, lambda x: lib.distributions.Normal(x, x.exp())
    ),
    "Beta policy loss": lambda lib: policy_loss(
        lib, lambda x: lib.distributions.Beta(x.exp(), 2.0)
    ),
    "lgamma of 65,536": lambda lib: on(lib.rand(65536) * 20, lib.lgamma),
    "erfinv of 65,536": lambda lib: on(lib.rand(65536), lib.erfinv),
    "solve, 256x256": lambda lib: on(covariance(lib, 256), lambda a: lib.linalg.solve(a, a)),
    "cholesky, 256x256": lambda lib: on(covariance(lib, 256), lib.linalg.cholesky),
    "svdvals, 256x256": lambda lib: on(covariance(lib, 256), lib.linalg.svdvals),
    "power spectra, 64 of 4,096": lambda lib: on(
        lib.randn(64, 4096), lambda x: lib.fft.rfft(x).abs()
    ),
}


def run(options: Options) -> None:
    frameworks = options.among("lazulite", "pytorch")
    times = {framework: isolated(measure, framework, options.quick) for framework in frameworks}
    if frameworks:
        table = {name: {f: times[f][name] for f in frameworks} for name in JOBS}
        print_comparison("Mathematics and transforms", "Microseconds for one call.", table)


def finishing(lib: Any, job: Job) -> Callable[[], None]:
    def call() -> None:
        results = job()
        if lib.__name__ == "lazulite":
            lib.sync(*results)

    for _ in range(100):  # which plans it, and then specialises the plan
        call()
    return call


def measure(framework: str, quick: bool) -> dict[str, float]:
    lib = load(framework)
    return {
        name: median_seconds(finishing(lib, make(lib)), quick=quick) * 1e6
        for name, make in JOBS.items()
    }
