"""EfficientNetV2-S and ResNet-50: the time of a batch, and from launch to the first label."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmarks.harness import Candidates, Options, Turns
from benchmarks.report import print_comparison
from benchmarks.suites.models import until_planned
from benchmarks.suites.startup import milliseconds


class Classifier(NamedTuple):
    title: str
    function: str  # in `lz.models`
    variant: str | int
    name: str  # timm's
    size: int

    def folder(self) -> Path:
        from lazulite.models.hub import Repository

        return Repository(f"timm/{self.name}").file("model.safetensors").parent

    def load(self, folder: Path) -> Any:
        import lazulite as lz

        return getattr(lz.models, self.function)(self.variant, pretrained=folder)


CLASSIFIERS = [
    Classifier(
        "EfficientNetV2-S", "efficientnet_v2", "s", "tf_efficientnetv2_s.in21k_ft_in1k", 384
    ),
    Classifier("ResNet-50", "resnet", 50, "resnet50.a1_in1k", 224),
]
BATCHES = 1, 8
WARM_UP = 3  # calls, by which every framework has compiled
HOT = 6  # more, by which lazulite has specialised its costliest kernels

# Both read the weights from a folder, so that neither waits for the network.
FIRST_LABEL = {
    "lazulite": """
import lazulite as lz
assert lz.models.{function}({variant!r}, pretrained={folder!r}).classify({photo!r})[0][0].label
""",
    "timm": """
import timm, torch
from PIL import Image
weights = {{"file": {folder!r} + "/model.safetensors"}}
model = timm.create_model({name!r}, pretrained=True, pretrained_cfg_overlay=weights).eval()
settings = timm.data.resolve_model_data_config(model, use_test_size=True)
x = timm.data.create_transform(**settings)(Image.open({photo!r}))
with torch.inference_mode():
    assert timm.data.ImageNetInfo().index_to_description(model(x[None]).argmax().item())
""",
}

Run = Callable[[], np.ndarray]  # gives the logits of one batch

_logits: list[np.ndarray] = []


def run(options: Options) -> None:
    for classifier in CLASSIFIERS:
        compare(classifier, options)


def compare(classifier: Classifier, options: Options) -> None:
    import lazulite as lz

    peers = bool(options.among("pytorch"))
    loaders = [lazulite] * len(options.among("lazulite")) + [timm, onnxruntime, openvino] * peers
    if not loaders:
        return
    folder, size = classifier.folder(), classifier.size
    with tempfile.TemporaryDirectory() as scratch:
        exported, photo = Path(scratch, "model.onnx"), Path(scratch, "photo.jpg")
        lz.export_onnx(classifier.load(folder), lz.zeros(1, 3, size, size), exported)
        threads = lz.get_num_threads()

        with Turns(loaders, options.quick) as turns:
            seconds = turns.seconds(prepared, classifier, folder, exported, threads)
            logits = list(turns.each(last_logits).values())
        for each in logits:
            np.testing.assert_allclose(each, logits[0], atol=1e-3)
        times = {
            f"batch {n}": {load.__name__: seconds[load][n] * 1e3 for load in loaders}
            for n in BATCHES
        }
        note = f"Milliseconds for a batch of {size}x{size} images, in float32."
        print_comparison(classifier.title, note, times)

        Image.effect_mandelbrot((800, 600), (-2, -1, 1, 1), 50).convert("RGB").save(photo)
        fields = classifier._asdict() | {"folder": str(folder), "photo": str(photo)}
        first = {
            name: milliseconds(script.format(**fields), 1 if options.quick else 3, cold=True)
            for name, script in FIRST_LABEL.items()
            if name in times["batch 1"]
        }
    note = "Milliseconds from launch to the first label, with a cold kernel cache."
    print_comparison(f"{classifier.title}: the first label", note, {"launch": first})


def prepared(
    load: Callable[..., Run], classifier: Classifier, folder: Path, exported: Path, threads: int
) -> Candidates:
    candidates: Candidates = []
    for batch in BATCHES:
        x = (
            np.random.default_rng(0)
            .uniform(-1, 1, (batch, 3, *[classifier.size] * 2))
            .astype(np.float32)
        )
        work = load(x, classifier, folder, exported, threads)
        _logits[:] = [work().copy() for _ in range(WARM_UP)]
        candidates.append((batch, work))
    for _, work in candidates * 2 if load is lazulite else ():
        until_planned(work)
        for _ in range(HOT):
            work()
    return candidates


def last_logits() -> np.ndarray:
    return _logits[-1]


def lazulite(
    x: np.ndarray, classifier: Classifier, folder: Path, exported: Path, threads: int
) -> Run:
    import lazulite as lz

    model, batch = classifier.load(folder), lz.tensor(x)
    return lz.no_grad(lambda: model(batch).numpy())


def timm(x: np.ndarray, classifier: Classifier, folder: Path, exported: Path, threads: int) -> Run:
    import timm
    import torch

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    weights = {"file": str(folder / "model.safetensors")}
    model = timm.create_model(
        classifier.name, pretrained=True, pretrained_cfg_overlay=weights
    ).eval()
    model, batch = (y.to(memory_format=torch.channels_last) for y in (model, torch.tensor(x)))
    return torch.inference_mode()(lambda: model(batch).numpy())


def onnxruntime(
    x: np.ndarray, classifier: Classifier, folder: Path, exported: Path, threads: int
) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports its use over the network
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.add_free_dimension_override_by_name("batch", len(x))
    session = onnxruntime.InferenceSession(exported, settings)
    return lambda: session.run(None, {"input": x})[0]


def openvino(
    x: np.ndarray, classifier: Classifier, folder: Path, exported: Path, threads: int
) -> Run:
    sys.modules["openvino_telemetry"] = None  # without which it reports nothing over the network
    import openvino

    core = openvino.Core()
    model = core.read_model(exported)
    model.reshape(list(x.shape))
    # By default it rounds to bfloat16 where the processor has that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True)[0]
