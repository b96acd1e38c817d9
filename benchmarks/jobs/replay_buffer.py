"""Deep Q-learning. Each move is written into large tensors, from which a batch is gathered."""

import copy
import itertools

from benchmarks.jobs.framework import F, integers, lib, nn, normal, optim, seeded, update

ROOM = 100_000


def job(rng):
    layers = nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4)
    q = seeded(nn.Sequential(*layers), rng)
    target, optimizer = copy.deepcopy(q), optim.Adam(q.parameters())
    states, following = lib.zeros(ROOM, 16), lib.zeros(ROOM, 16)
    actions, rewards = lib.zeros(ROOM, dtype=lib.int64), lib.zeros(ROOM)
    state = normal(rng, 16)
    for move in itertools.count():
        with lib.no_grad():
            action = q(state).argmax().item()
        after, at = normal(rng, 16), move % ROOM
        states[at], following[at], actions[at], rewards[at] = state, after, action, rng.random()
        state, batch = after, integers(rng, min(move + 1, ROOM), 64)
        with lib.no_grad():
            goal = rewards[batch] + 0.9 * target(following[batch]).max(1).values
        values = q(states[batch]).gather(1, actions[batch].unsqueeze(1)).squeeze(1)
        yield update(optimizer, F.smooth_l1_loss(values, goal))
        if move % 200 == 199:
            target.load_state_dict(q.state_dict())
