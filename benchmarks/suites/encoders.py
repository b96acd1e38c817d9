"""From sentences to vectors with all-MiniLM-L6-v2, beside ONNX Runtime and OpenVINO."""

import os
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics

import numpy as np

from benchmarks.harness import Options, isolated
from benchmarks.report import print_comparison

MODEL, EXPORTED = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
ONNX_FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
BATCH_SIZE = 32
NEW_LENGTHS, WARMING_LENGTHS = range(6, 61), (61, 5, 64, 63, 4)  # in tokens

Embed = Callable[[list[str]], np.ndarray]


def run(options: Options) -> None:
    from lazulite import get_num_threads

    threads, texts = get_num_threads(), sentences(200 if options.quick else 2000)
    for precision in ONNX_FILES:
        loaders = {"lazulite": lazulite} if options.among("lazulite") else {}
        if options.among("pytorch"):
            loaders |= {"ONNX Runtime": onnxruntime, "OpenVINO": openvino}
        found = {
            name: isolated(measure, partial(load, precision, threads), texts, options.quick)
            for name, load in loaders.items()
        }
        if not found:
            return
        rows = ["one sentence of a new length", f"{len(texts):,} sentences"]
        times = {row: {name: x[i] * 1e3 for name, x in found.items()} for i, row in enumerate(rows)}
        if precision == "float32":
            exact = next(iter(found.values()))[2]
        cosines = (f"{name} {(x[2] * exact).sum(1).min():.4f}" for name, x in found.items())
        note = f"Milliseconds. The least cosine to a float32 vector: {', '.join(cosines)}."
        print_comparison(f"Sentence embeddings in {precision}", note, times)


def sentences(count: int) -> list[str]:
    """Real prose that needs no download: Python's language reference, and NumPy's docstrings."""
    documents = [*topics.values(), *(x.__doc__ or "" for x in vars(np).values() if callable(x))]
    prose = " ".join(" ".join(documents).split())
    found = sorted(set(re.findall(r"(?<= )[A-Z][a-z]* [^.>=*:-]{20,400}\.(?= )", prose)))
    return random.Random(0).sample(found, count)


def measure(load: Callable[[], Embed], texts: list[str], quick: bool) -> tuple:
    """Seconds for a length not met before and for all the texts, and the texts' vectors."""
    embed = load()

    def seconds(batch: list[str]) -> float:
        start = time.perf_counter()
        embed(batch)
        return time.perf_counter() - start

    lengths = random.Random(0).sample(NEW_LENGTHS, 12 if quick else len(NEW_LENGTHS))
    single = [seconds([" ".join(["word"] * (n - 2))]) for n in (*WARMING_LENGTHS, *lengths)]
    vectors = embed(texts)
    whole = statistics.median(seconds(texts) for _ in range(1 if quick else 2))
    return statistics.median(single[len(WARMING_LENGTHS) :]), whole, vectors


def lazulite(precision: str, threads: int) -> Embed:
    import lazulite as lz

    quantize = None if precision == "float32" else precision
    return lz.models.text_encoder(MODEL, quantize=quantize).embed


def onnxruntime(precision: str, threads: int) -> Embed:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports its use over the network
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(downloaded(EXPORTED, ONNX_FILES[precision]), settings)
    return in_sorted_batches(lambda inputs: session.run(None, inputs)[0])


def openvino(precision: str, threads: int) -> Embed:
    sys.modules["openvino_telemetry"] = None  # without which it reports nothing over the network
    import openvino

    # By default it rounds to bfloat16 where the processor has that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    path = downloaded(EXPORTED, ONNX_FILES[precision])
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return in_sorted_batches(lambda inputs: request.infer(inputs, share_inputs=True)[0])


def downloaded(repository: str, name: str) -> str:
    from lazulite.models.hub import Repository

    return str(Repository(repository).file(name))


def in_sorted_batches(hidden_states: Callable[[dict], np.ndarray]) -> Embed:
    """Tokenize, run batches of similar lengths, and take each text's normalised mean."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(downloaded(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def embed(texts: list[str]) -> np.ndarray:
        rows = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order, sums = np.argsort(list(map(len, rows))), []
        for start in range(0, len(rows), BATCH_SIZE):
            batch = [rows[i] for i in order[start : start + BATCH_SIZE]]
            ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
            mask = np.sign(ids)
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            sums.append((mask[:, None].astype(np.float32) @ hidden_states(inputs))[:, 0])
        vectors = np.concatenate(sums)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed
