"""Language models at 8 and 4 bits, beside llama.cpp's Q8_0 and Q4_0: speed, size and quality."""

import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks.harness import Options, isolated, median_seconds
from benchmarks.report import print_comparison, print_table
from benchmarks.suites.language import LONG, MODELS, lazulite, llama_bench, measure, write_gguf

KINDS = {"int8": "Q8_0", "int4": "Q4_0"}
PASSAGES = ("objects", "execmodel", "import", "exceptions", "naming", "specialnames")


def run(options: Options) -> None:
    from lazulite.models import language_model
    from lazulite.models.hub import Repository

    if not options.among("lazulite"):
        return
    bandwidth = isolated(bytes_a_second, options.quick)
    for name in MODELS[: 1 if options.quick else None]:
        language_model(name)  # download it now
        with tempfile.TemporaryDirectory() as scratch:
            folder = Repository(name).file("config.json").parent
            compare(name, folder, Path(scratch), bandwidth, options.quick)


def compare(name: str, folder: Path, scratch: Path, bandwidth: float, quick: bool) -> None:
    tokens, repeats = (64, 2) if quick else (96, 3)
    files = {}
    if shutil.which("llama-quantize") and shutil.which("llama-bench"):
        isolated(write_gguf, folder, str(scratch / "float.gguf"))
        for kind, theirs in KINDS.items():
            files[kind] = scratch / f"{theirs}.gguf"
            command = ["llama-quantize", str(scratch / "float.gguf"), str(files[kind]), theirs]
            subprocess.run(command, capture_output=True, check=True)

    times: dict[str, dict[str, float]] = {}
    seconds = {}
    for kind in KINDS:
        isolated(write_quantized, folder, kind, scratch / kind)
        found = {"lazulite": isolated(measure, lazulite, (scratch / kind,), tokens, repeats)}
        if files:
            found["llama.cpp"] = llama_bench(files[kind], tokens, repeats)
        seconds[kind] = found["lazulite"][0]
        for i, row in enumerate(["decoding a token", f"a prompt of {len(LONG)}"]):
            times[f"{kind}, {row}"] = {peer: figures[i] * 1e3 for peer, figures in found.items()}
    print_comparison("Quantised language model", f"Milliseconds for {name}.", times)

    rows = []
    for (kind, peer), (size, divergence) in isolated(
        quality, folder, files, scratch, quick
    ).items():
        share = f"{size / seconds[kind] / bandwidth:.0%}" if peer == "lazulite" else ""
        rows.append([f"{kind}, {peer}", f"{size / 1e6:.1f}", f"{divergence:.5f}", share])
    note = (
        "The file's megabytes; the mean KL divergence from the float32 model's predictions, on"
        " Python's language reference; and the rate at which decoding reads the weights, over the"
        f" {bandwidth / 1e9:.1f} GB/s of a plain sum. llama.cpp's divergence is computed by"
        " lazulite, from its weights and with its rounding of the dense layers' inputs."
    )
    print_table("Size and quality", note, ["", "MB", "divergence", "bandwidth"], rows)


def bytes_a_second(quick: bool) -> float:
    """The rate at which a plain sum reads an array that no cache can hold."""
    import lazulite as lz

    x = lz.tensor(np.ones(1 << 26, np.float32))
    return 4 * x.numel() / median_seconds(lambda: x.sum().item(), quick)


def write_quantized(folder: Path, kind: Any, target: Path) -> None:
    import lazulite as lz

    lz.models.language_model(folder, quantize=kind).save(target)


def quality(
    folder: Path, files: dict[str, Path], scratch: Path, quick: bool
) -> dict[tuple[str, str], tuple[int, float]]:
    """The bytes and the divergence, for each kind and framework."""
    import lazulite as lz
    from lazulite.core.programs import engine

    model = lz.models.language_model(folder)
    texts = [" ".join(topics[name].split()) for name in PASSAGES[: 1 if quick else None]]
    passages = [lz.tensor([model.tokenizer.encode(text)[:256]]) for text in texts]

    def predictions(model: Any) -> Iterator[np.ndarray]:
        for ids in passages:
            with lz.no_grad(), engine("compiler"):  # the interpreter would not round the inputs
                logs = model(ids).log_softmax(-1).numpy()
            yield logs

    def divergence(model: Any) -> float:
        pairs = zip(exact, predictions(model), strict=True)
        return statistics.fmean((np.exp(p) * (p - q)).sum(-1).mean() for p, q in pairs)

    exact, found = list(predictions(model)), {}
    for layer in model.modules():
        if isinstance(layer, lz.nn.Linear):
            layer.register_forward_pre_hook(lambda _, inputs: in_q8_0(*inputs))
    for kind in KINDS:
        size = (scratch / kind / "model.safetensors").stat().st_size
        found[kind, "lazulite"] = size, divergence(lz.models.language_model(scratch / kind))
        if kind in files:
            load_gguf(model, files[kind])
            found[kind, "llama.cpp"] = files[kind].stat().st_size, divergence(model)
    return found


def in_q8_0(x: Any) -> Any:
    """An input as llama.cpp rounds it, for weights of either kind."""
    blocks = x.unflatten(-1, (-1, 32))
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return ((blocks / scales).round() * scales).flatten(-2)


def load_gguf(model: Any, path: Path) -> None:
    """Give a float32 model the values of the weights in one of llama.cpp's files."""
    import gguf

    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(tensors))
    for name, _ in list(model.named_parameters()):
        tensor = tensors[names.get_name(name, [".weight"])]
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        model.load_state_dict({name: values}, strict=False)
