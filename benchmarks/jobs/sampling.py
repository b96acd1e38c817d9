"""Sampling from a language model, which reads the whole text again for each word."""

from benchmarks.jobs.decoder import WORDS, Decoder
from benchmarks.jobs.framework import between, integers, lib, seeded


def job(rng):
    model = seeded(Decoder(), rng).eval()
    while True:
        with lib.no_grad():
            text = integers(rng, WORDS, 1, between(rng, 3, 30))
            for _ in range(between(rng, 20, 80)):
                text = lib.cat([text, model(text)[0]], 1)
        yield len(text[0].tolist())
