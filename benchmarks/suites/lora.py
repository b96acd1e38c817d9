"""A training step with LoRA on a pretrained language model, beside transformers with PEFT."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks.harness import Options, isolated, peak_megabytes
from benchmarks.report import print_comparison
from benchmarks.suites.language import MODELS

RANK, RATE = 8, 1e-4

Step = Callable[[np.ndarray], float]  # from ids to the loss


def run(options: Options) -> None:
    batch, length = (1, 64) if options.quick else (4, 128)
    makers = {"lazulite": lazulite} if options.among("lazulite") else {}
    makers |= {"PEFT": peft} if options.among("pytorch") else {}
    times, peaks = {}, {}
    for model in MODELS[: 1 if options.quick else None] if makers else ():
        shape, steps = (batch, length + 1), 7  # enough for the median not to be one that plans
        found = {
            name: isolated(measure, make, model, shape, steps) for name, make in makers.items()
        }
        times[model] = {name: seconds * 1e3 for name, (seconds, _) in found.items()}
        peaks[model] = {name: megabytes for name, (_, megabytes) in found.items()}
    if times:
        note = f"Milliseconds for {batch} x {length} tokens in float32, with AdamW and rank {RANK}"
        print_comparison("A LoRA step", f"{note} on every dense layer but the head.", times)
        print_comparison("Memory of a LoRA step", "Peak resident megabytes.", peaks)


def measure(make: Callable[[str], Step], model: str, shape: tuple, steps: int) -> tuple:
    step, rng, times = make(model), np.random.default_rng(0), []
    for _ in range(3 + steps):
        start = time.perf_counter()
        assert np.isfinite(step(rng.integers(1000, 9000, shape)))
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:]), peak_megabytes()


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
