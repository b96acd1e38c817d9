"""A pretrained language model: decoding, reading a prompt, the first token, and peak memory."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import Options, isolated, peak_megabytes
from benchmarks.report import print_comparison
from benchmarks.suites.startup import launch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = [MODEL, "HuggingFaceTB/SmolLM2-360M-Instruct"]
SHORT, LONG = list(range(1000, 1032)), list(range(1000, 1512))
WARM_UP = 4  # tokens

FIRST_TOKEN = {
    "lazulite": """
import lazulite as lz
assert lz.models.language_model({folder!r}).generate("The sky is", 1, temperature=0)
""",
    "transformers": """
from transformers import AutoModelForCausalLM, AutoTokenizer, logging
logging.disable_progress_bar()
tokenizer = AutoTokenizer.from_pretrained({folder!r})
model = AutoModelForCausalLM.from_pretrained({folder!r})
out = model.generate(**tokenizer("The sky is", return_tensors="pt"), max_new_tokens=1)
assert tokenizer.decode(out[0, -1])
""",
}

Generate = Callable[[list[int], int], Iterator[int]]  # from a prompt and a count, greedily


def run(options: Options) -> None:
    from lazulite.models import language_model
    from lazulite.models.hub import Repository

    language_model(MODEL)  # download it now, and give every framework the folder
    folder = Repository(MODEL).file("config.json").parent
    tokens, repeats = (16, 1) if options.quick else (96, 3)

    results, launches = {}, []
    if options.among("lazulite"):
        results["lazulite"] = isolated(measure, lazulite, (folder,), tokens, repeats)
        launches.append("lazulite")
    if options.among("pytorch"):
        for dtype in ("float32", "bfloat16"):
            figures = isolated(measure, transformers, (folder, dtype), tokens, repeats)
            results[f"transformers {dtype}"] = figures
        launches.append("transformers")
    if not results:
        return
    peaks = {name: figures[2] for name, figures in results.items()}
    if shutil.which("llama-bench"):
        results["llama.cpp float32"] = llama_cpp(folder, tokens, repeats)

    rows = ["decoding a token", f"reading a prompt of {len(LONG)}"]
    times = {row: {name: r[i] * 1e3 for name, r in results.items()} for i, row in enumerate(rows)}
    print_comparison("Language model", f"Milliseconds for {MODEL}.", times)

    first = {name: first_token(name, folder, repeats) * 1e3 for name in launches}
    note = "Milliseconds from launch to the first token, with a cold kernel cache."
    print_comparison("First token", note, {"launch": first})

    weights = (folder / "model.safetensors").stat().st_size / 1e6
    note = f"Peak resident megabytes, with {weights:.0f} MB of published weights."
    print_comparison("Memory of the language model", note, {"peak": peaks})


def measure(load: Callable[..., Generate], args: tuple, tokens: int, repeats: int) -> list[float]:
    """Seconds for a token, seconds for the long prompt, and the peak of memory."""
    generate = load(*args)
    arrivals = [time.perf_counter() for _ in generate(SHORT, WARM_UP + tokens)][WARM_UP:]
    readings = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        list(generate(LONG, 1))
        readings.append(time.perf_counter() - start)
    decoding = statistics.median(after - before for before, after in pairwise(arrivals))
    return [decoding, statistics.median(readings[1:]), peak_megabytes()]


def lazulite(folder: Path) -> Generate:
    import lazulite as lz

    model = lz.models.language_model(folder)
    return lambda ids, count: model.generate(ids, count, temperature=0, stop=[], stream=True)


def transformers(folder: Path, dtype: str) -> Generate:
    """A bare loop, which is spared the overhead of the library's own `generate`."""
    import torch
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))

    @torch.inference_mode()
    def generate(ids: list[int], count: int) -> Iterator[int]:
        cache = None
        for _ in range(count):
            out = model(torch.tensor([ids]), cache=cache, logits_to_keep=1)
            ids, cache = [int(out.logits[0, -1].argmax())], out.cache
            yield ids[0]

    return generate


def first_token(name: str, folder: Path, repeats: int) -> float:
    script = FIRST_TOKEN[name].format(folder=str(folder))
    with tempfile.TemporaryDirectory() as caches:
        # The first launch fills the file and bytecode caches.
        times = [launch(script, Path(caches, str(i))) for i in range(1 + repeats)]
    return statistics.median(times[1:])


def llama_cpp(folder: Path, tokens: int, repeats: int) -> list[float]:
    """The two times of `measure`, from llama.cpp's own benchmark."""
    with tempfile.TemporaryDirectory() as scratch:
        path = os.path.join(scratch, "model.gguf")
        isolated(write_gguf, folder, path)
        return llama_bench(path, tokens, repeats)


def llama_bench(path: str | Path, tokens: int, repeats: int) -> list[float]:
    """Those times for a GGUF file."""
    from lazulite import get_num_threads

    def seconds(prompt: int, generated: int, earlier: int) -> float:
        sizes = {"-p": prompt, "-n": generated, "-d": earlier, "-r": repeats}
        command = ["llama-bench", "-m", str(path), "-o", "json", "-ngl", "0"]
        command += [str(x) for pair in (sizes | {"-t": get_num_threads()}).items() for x in pair]
        (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        return statistics.median(result["samples_ns"]) / 1e9

    return [seconds(0, tokens, len(SHORT) + WARM_UP) / tokens, seconds(len(LONG), 0, 0)]


def write_gguf(folder: Path, path: str) -> None:
    """The weights in float32, for timing only: no tokenizer, and rotary pairs left unshuffled."""
    import gguf

    from lazulite.models.hub import Repository

    config = Repository(folder).settings("config.json")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in Repository(folder).weights():
        writer.add_tensor(names.get_name(name, [".weight"]), array.astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
