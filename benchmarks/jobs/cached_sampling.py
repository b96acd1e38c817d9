"""Sampling from a language model whose keys and values grow by `cat`. Each word is read."""

from benchmarks.jobs.decoder import WORDS, Decoder
from benchmarks.jobs.framework import between, integers, lib, seeded


def job(rng):
    model = seeded(Decoder(), rng).eval()
    while True:
        words, cache, text = integers(rng, WORDS, 1, between(rng, 3, 30)), None, []
        with lib.no_grad():
            for _ in range(between(rng, 40, 160)):
                words, cache = model(words, cache)
                text.append(words.item())
        yield len(text)
