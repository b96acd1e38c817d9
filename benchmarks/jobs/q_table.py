"""Tabular Q-learning, with the table in a tensor."""

from benchmarks.jobs.framework import between, lib


def job(rng):
    table, state = lib.zeros(500, 6), 0
    while True:
        for _ in range(100):
            action = table[state].argmax().item()
            after, reward = between(rng, 0, 499), rng.random() - 0.6
            table[state, action] += 0.1 * (reward + 0.9 * table[after].max() - table[state, action])
            state = after
        yield table.sum().item()
