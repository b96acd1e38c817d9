"""Sixteen clients against `lazulite serve`. `LAZULITE_SOAK=300` makes it last five minutes."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from lazulite.models import language_model
from models import tiny
from serve.clients import send

SECONDS = float(os.environ.get("LAZULITE_SOAK", 1))
LONG_RUN = SECONDS > 60


def known_answers(count, longest):
    """Prompts, each with the ids of its answer up to any near tie, which rounding could turn."""
    rng = np.random.default_rng(0)
    for length in rng.integers(1, longest, count):
        ids, new = rng.integers(0, 256, length).tolist(), []
        while len(new) < 24:
            logits = tiny.logits("llama", ids + new)[-1]
            second, best = np.argsort(logits)[-2:]
            if logits[best] - logits[second] < 1e-2 or best == tiny.END:
                break
            new.append(int(best))
        if new:
            yield ids, new


def client(port, seed, cases, decode, deadline):
    rng, whole, left = random.Random(seed), 0, 0
    while not whole or time.monotonic() < deadline:
        ids, new = rng.choice(cases)
        count, stream, leaves = rng.randint(1, len(new)), rng.random() < 0.5, rng.random() < 0.25
        body = {"prompt": ids, "max_tokens": None if leaves else count, "stream": stream}
        with closing(send(port, "/v1/completions", body)) as connection:
            if leaves:
                time.sleep(rng.random() * 0.2)
                left += 1
                continue
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status == 200, text
        replies = list(
            map(json.loads, re.findall(r"^data: ({.*)", text, re.M) if stream else [text])
        )
        assert len({reply["id"] for reply in replies}) == 1
        assert "".join(reply["choices"][0]["text"] for reply in replies) == decode(new[:count])
        whole += 1
    return whole, left


@pytest.mark.cpu
@pytest.mark.skipif(sys.platform != "linux", reason="reads the server's memory from /proc")
def test_no_reply_is_wrong_and_memory_is_flat(tmp_path):
    tokenizer = language_model(tiny.publish(tmp_path, "llama")).tokenizer
    cases = list(known_answers(*((100, 280) if LONG_RUN else (12, 16))))
    command = [sys.executable, "-m", "lazulite", "serve", tmp_path, "--port", "0"]
    command += [] if LONG_RUN else ["--max-batch", "2"]  # each size of batch is compiled
    environment = {k: v for k, v in os.environ.items() if k != "LAZULITE_API_KEY"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            port = int(re.search(r"127.0.0.1:(\d+)", server.stderr.readline())[1])
            deadline, megabytes = time.monotonic() + SECONDS, []
            with ThreadPoolExecutor(16) as pool:
                args = cases, tokenizer.decode, deadline
                clients = [pool.submit(client, port, seed, *args) for seed in range(16)]
                for _ in range(10):
                    time.sleep(SECONDS / 10)
                    status = Path(f"/proc/{server.pid}/status").read_text()
                    megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1000)
                whole, left = np.sum([each.result() for each in clients], 0)
        finally:
            server.send_signal(signal.SIGTERM)
        assert server.stderr.read() == ""
    print(f"{whole} right replies, {left} clients left; the server's megabytes: {megabytes}")
    assert not LONG_RUN or megabytes[-1] < 1.05 * megabytes[4]
