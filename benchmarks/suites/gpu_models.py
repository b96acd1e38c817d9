"""Larger models on an NVIDIA GPU, beside PyTorch eager."""

from typing import Any

from benchmarks.harness import Options, median_seconds
from benchmarks.models import MODELS
from benchmarks.report import print_comparison
from benchmarks.suites import language
from benchmarks.suites.gpu import (
    DEVICE,
    epoch_of,
    epoch_seconds,
    first_card,
    loaded,
    placed,
    step_of,
    table,
)

FRAMEWORKS = "lazulite", "pytorch"


def run(options: Options) -> None:
    if not (card := first_card()):
        return
    names = [name for name in ("resnet18", "gpt") if name in options.models]
    rows = [f"{name} {precision}" for precision in ("bfloat16", "float32") for name in names]
    found = table(options, model_step, rows, *FRAMEWORKS)
    found |= table(options, classifying, ["EfficientNetV2-S"], *FRAMEWORKS)
    if not options.quick:  # it downloads a model
        found |= table(options, decoding, ["decoding a token"], *FRAMEWORKS)
    note = f"Milliseconds for a training step, and for inference at batch 1 ({card})."
    print_comparison("Larger models on the GPU", note, found)


def model_step(framework: str, row: str, quick: bool) -> float:
    name, precision = row.split()
    lib, workload = loaded(framework), MODELS[name]
    if framework != "lazulite" and precision == "float32":  # with no rounding, as ours has none
        lib.set_float32_matmul_precision("highest")
        lib.backends.cudnn.allow_tf32 = False
    images = workload.vocabulary is None and precision != "float32"  # for channels-last
    model = placed(workload.model(lib.__name__), lib, images)
    batches = [[placed(lib.tensor(x), lib, images) for x in b] for b in workload.batches()]
    arguments = ("bfloat16",) if framework == "lazulite" else (DEVICE, lib.bfloat16)
    forward = model if precision == "float32" else lib.autocast(*arguments)(model)
    step = step_of(forward, workload.optimize(lib, model, fused=True))
    return epoch_seconds(epoch_of(step, batches), quick) / len(batches) * 1e3


def classifying(framework: str, name: str, quick: bool) -> float:
    lib = loaded(framework)
    if framework == "lazulite":
        model = lib.autocast("tf32")(lib.models.efficientnet_v2("s", pretrained=False).eval())
    else:
        from torchvision.models import efficientnet_v2_s

        model = placed(efficientnet_v2_s().eval(), lib)
    image = placed(lib.rand(1, 3, 384, 384), lib)
    with lib.no_grad():
        for _ in range(4):
            model(image).argmax().item()
        return median_seconds(lambda: model(image).argmax().item(), quick) * 1e3


def decoding(framework: str, name: str, quick: bool) -> float:
    loaded(framework).set_default_device(DEVICE)
    load: Any = (language.lazulite, (language.MODEL,))
    if framework != "lazulite":
        load = (language.transformers, (language.MODEL, "bfloat16"))
    return language.measure(*load, 16 if quick else 96, 1)[0] * 1e3
