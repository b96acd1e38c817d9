"""What a training step would launch on an H100. It needs no GPU, and measures no time."""

import sys
from collections import Counter
from importlib.util import find_spec
from typing import Any

from benchmarks.harness import Options, isolated
from benchmarks.models import MODELS
from benchmarks.networks import NETWORKS
from benchmarks.report import print_table

HEADER = ["", "kernels", "cuBLASLt", "cuDNN", "moved", "to GPU", "to host", "arena", "workspace"]


def run(options: Options) -> None:
    names = [*options.networks, *(name for name in options.models if not MODELS[name].shortest)]
    rows, engines = [], []
    for name in names:
        for precision in ("float32",) if options.quick else ("float32", "bfloat16"):
            print(f"planning {name} in {precision}", file=sys.stderr)
            figures, chosen = isolated(step, name, precision)
            rows.append([f"{name}, {precision}", *figures])
            engines += [[rows[-1][0], kind, ", ".join(each)] for kind, each in chosen.items()]
    note = "Launches and MiB for a step with a new batch. cuBLASLt's workspace is not counted."
    print_table("Plans for a GPU", note, HEADER, rows)
    if engines:
        note = "The number of each engine, and how often it is called."
        print_table("cuDNN's choices for an H100", note, ["", "operation", "engines"], engines)


def step(name: str, precision: str) -> tuple[list[str], dict[str, list[str]]]:
    from benchmarks.planning import Hopper, accepting
    from lazulite import DeviceError

    cudnn = Hopper() if find_spec("cudnn") else None

    def libraries(request: Any) -> Any:
        if cudnn is None or request.name == "matmul":
            return accepting(request)
        try:
            return cudnn.answer(request)
        except DeviceError:
            if "attention" not in request.name:  # whose engines need NVIDIA's driver
                raise
            return accepting(request)

    counts = counted(name, precision, libraries)
    chosen: dict[str, Counter[str]] = {}
    for call in counts.calls:
        if call.name != "matmul":
            chosen.setdefault(call.name, Counter())[_engine(call.routine)] += 1
    by_cudnn = sum(each.total() for each in chosen.values())
    launches = (len(counts.kernels), len(counts.calls) - by_cudnn, by_cudnn)
    sizes = (counts.moved, counts.uploaded, counts.downloaded, counts.arena, counts.workspace)
    figures = [*(f"{n:,}" for n in launches), *(f"{n / 2**20:,.1f}" for n in sizes)]
    return figures, {kind: [f"{x} x{n}" for x, n in each.items()] for kind, each in chosen.items()}


def counted(name: str, precision: str, libraries: Any) -> Any:
    """The counts of the third training step, by when nothing is new."""
    import lazulite as lz
    from benchmarks.planning import planning

    with planning(libraries) as planner:
        if name in NETWORKS:
            network = NETWORKS[name]
            model, batch = network.layers(lz.nn), network.batches()[0]
            opt = getattr(lz.optim, network.optimizer)(model.parameters(), lr=network.lr)

            def forward(x: Any, y: Any) -> Any:
                return lz.nn.functional.cross_entropy(model(x), y)
        else:
            forward, batch = MODELS[name].model("lazulite"), MODELS[name].batches(1)[0]
            opt = MODELS[name].optimize(lz, forward)
        for _ in range(3):
            counts = planner.restart()
            opt.zero_grad()
            lz.autocast(precision)(forward)(*map(lz.tensor, batch)).backward()
            opt.step()
    return counts


def _engine(routine: Any) -> str:
    graph = getattr(getattr(routine, "part", routine), "graph", None)
    if graph is None:
        return "not asked"
    name = graph.get_plan_name_at_index(getattr(graph, "_plan_index", 0))
    return name.partition("_")[0]
