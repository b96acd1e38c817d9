"""Language models at 8 and 4 bits, beside llama.cpp's Q8_0 and Q4_0: speed, size and quality."""

import hashlib
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks.harness import Options, isolated, median_seconds
from benchmarks.report import print_comparison, print_table
from benchmarks.suites.language import LONG, MODELS, lazulite, llama_bench, measure, write_gguf

KINDS = {"int8": "Q8_0", "int4": "Q4_0"}
PASSAGES = ("objects", "execmodel", "import", "exceptions")


def run(options: Options) -> None:
    from lazulite.models import language_model
    from lazulite.models.hub import Repository

    if not options.among("lazulite"):
        return
    for name in MODELS[: 1 if options.quick else None]:
        language_model(name)  # download it now
        folder = Repository(name).file("config.json").parent
        compare(name, folder, converted(name, folder), options.quick)


def converted(name: str, folder: Path) -> Path:
    """A folder of the model's quantised files, kept until the model or a quantiser changes."""
    from lazulite.backends.cpu import disk_cache
    from lazulite.nn import quantization
    from lazulite.ops import quantized

    tool = shutil.which("llama-bench") and shutil.which("llama-quantize")
    sources = [Path(module.__file__).read_bytes() for module in (quantization, quantized)]
    origin = repr((folder, sources, tool and Path(tool).stat().st_mtime_ns))
    kept = Path(disk_cache.folder()).with_name("benchmarks") / name
    stamp = kept / hashlib.sha256(origin.encode()).hexdigest()
    if not stamp.exists():
        shutil.rmtree(kept, ignore_errors=True)
        for kind in KINDS:
            isolated(write_quantized, folder, kind, kept / kind)
        if tool:
            isolated(write_gguf, folder, str(whole := kept / "float.gguf"))
            for kind, theirs in KINDS.items():
                command = [tool, str(whole), str(kept / f"{kind}.gguf"), theirs]
                subprocess.run(command, capture_output=True, check=True)
            whole.unlink()
        stamp.touch()
    return kept


def compare(name: str, folder: Path, kept: Path, quick: bool) -> None:
    tokens, repeats = 64, 2
    times: dict[str, dict[str, float]] = {}
    rates = {}
    for kind in KINDS:
        bandwidth = isolated(bytes_a_second)  # each time, since other work on a host changes it
        found = {"lazulite": isolated(measure, lazulite, (kept / kind,), tokens, repeats)}
        if (kept / f"{kind}.gguf").exists():
            found["llama.cpp"] = llama_bench(kept / f"{kind}.gguf", tokens, repeats)
        rates[kind] = found["lazulite"][0], bandwidth
        for i, row in enumerate(["decoding a token", f"a prompt of {len(LONG)}"]):
            times[f"{kind}, {row}"] = {peer: figures[i] * 1e3 for peer, figures in found.items()}
    print_comparison("Quantised language model", f"Milliseconds for {name}.", times)

    figures, rows = isolated(quality, folder, kept, quick), []
    for (kind, peer), (size, divergence) in figures.items():
        (seconds, bandwidth), theirs = rates[kind], figures.get((kind, "llama.cpp"))
        rate = size / seconds
        own = [f"{size / theirs[0]:.3f}x" if theirs else ""]
        own += [f"{rate / 1e9:.1f} of {bandwidth / 1e9:.1f}", f"{rate / bandwidth:.0%}"]
        row = [f"{kind}, {peer}", f"{divergence:.5f}", f"{size / 1e6:.1f}"]
        rows.append(row + (own if peer == "lazulite" else [""] * len(own)))
    note = (
        "The mean KL divergence from the float32 model's predictions, on Python's language"
        " reference; the file's size, and its ratio to llama.cpp's; and the rate at which decoding"
        " reads the weights, beside that of a plain sum. llama.cpp's divergence is computed by"
        " lazulite, from its weights and with its rounding of the dense layers' inputs."
    )
    header = ["", "divergence", "MB", "size ratio", "GB/s", "of the bandwidth"]
    print_table("Quality, size and bandwidth", note, header, rows)


def bytes_a_second() -> float:
    """The rate at which a plain sum reads an array that no cache can hold."""
    import lazulite as lz

    x = lz.tensor(np.ones(1 << 26, np.float32))
    return 4 * x.numel() / median_seconds(lambda: x.sum().item(), quick=False)


def write_quantized(folder: Path, kind: Any, target: Path) -> None:
    import lazulite as lz

    lz.models.language_model(folder, quantize=kind).save(target)


def quality(folder: Path, kept: Path, quick: bool) -> dict[tuple[str, str], tuple[int, float]]:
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
        size = (kept / kind / "model.safetensors").stat().st_size
        found[kind, "lazulite"] = size, divergence(lz.models.language_model(kept / kind))
        if (path := kept / f"{kind}.gguf").exists():
            load_gguf(model, path)
            found[kind, "llama.cpp"] = path.stat().st_size, divergence(model)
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
