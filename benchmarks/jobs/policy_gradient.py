"""REINFORCE: the policy is read at each move, and learns at the end of each episode."""

import numpy as np

from benchmarks.jobs.framework import between, from_numpy, lib, nn, optim, seeded, update


def job(rng):
    policy = seeded(nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2)), rng)
    optimizer = optim.Adam(policy.parameters())
    while True:
        state, chosen, rewards = rng.standard_normal(4, dtype=np.float32), [], []
        for _ in range(between(rng, 10, 200)):
            scores = policy(from_numpy(state)).log_softmax(-1)
            action = int(rng.random() < scores[1].exp().item())
            chosen.append(scores[action])
            state = 0.9 * np.roll(state, 1) + np.float32(0.2 * action - 0.1)
            rewards.append(-abs(float(state[0])))
        returns = lib.tensor(rewards).flip(0).cumsum(0).flip(0)
        advantages = (returns - returns.mean()) / (returns.std() + 1e-6)
        yield update(optimizer, -(lib.stack(chosen) * advantages).sum())
