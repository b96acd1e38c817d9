"""A training step with LoRA on a pretrained language model, beside transformers with PEFT."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks.harness import Options, isolated, peak_megabytes
from benchmarks.report import print_comparison
from benchmarks.suites.language import MODELS

RANK, RATE = 8, 1e-4
CASES = [(MODELS[0], 1, 64), (MODELS[0], 4, 128), (MODELS[1], 1, 128)]  # with a batch and a length
WARM_UP = {"lazulite": 6, "PEFT": 2}  # steps; lazulite has planned the step within these
STEPS = 3

Step = Callable[[np.ndarray], float]  # from ids to the loss


def run(options: Options) -> None:
    makers = {"lazulite": lazulite} if options.among("lazulite") else {}
    makers |= {"PEFT": peft} if options.among("pytorch") else {}
    times, peaks = {}, {}
    for model, batch, length in CASES[: 1 if options.quick else None] if makers else ():
        row, shape = f"{model}, {batch} x {length} tokens", (batch, length + 1)
        found = {
            name: isolated(measure, make, model, shape, WARM_UP[name])
            for name, make in makers.items()
        }
        times[row] = {name: seconds * 1e3 for name, (seconds, _) in found.items()}
        peaks[row] = {name: megabytes for name, (_, megabytes) in found.items()}
    if times:
        note = f"Milliseconds in float32, with AdamW and rank {RANK}"
        print_comparison("A LoRA step", f"{note} on every dense layer but the head.", times)
        print_comparison("Memory of a LoRA step", "Peak resident megabytes.", peaks)


def measure(make: Callable[[str], Step], model: str, shape: tuple, warm_up: int) -> tuple:
    step, rng, times = make(model), np.random.default_rng(0), []
    for _ in range(warm_up + STEPS):
        start = time.perf_counter()
        assert np.isfinite(step(rng.integers(1000, 9000, shape)))
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:]), peak_megabytes()


def lazulite(name: str) -> Step:
    import lazulite as lz

    model = lz.lora.add(lz.models.language_model(name), RANK).train()
    return stepping(lz, model, model)


def peft(name: str) -> Step:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    base = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=RANK, target_modules="all-linear")).train()
    return stepping(torch, model, lambda ids: model(ids, use_cache=False).logits, fused=True)


def stepping(library, model, logits: Callable, **options: bool) -> Step:
    optimizer = library.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], RATE, **options
    )

    def step(ids: np.ndarray) -> float:
        x, y = library.tensor(ids[:, :-1]), library.tensor(ids[:, 1:])
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(logits(x).flatten(0, 1), y.flatten())
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
