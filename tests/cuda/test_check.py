"""The command that tests and times a real GPU."""

import sys

import pytest

from benchmarks.gpu_check import STEPS, Step, run


def test_its_steps_fit_in_ten_minutes():
    assert sum(step.seconds + 2 for step in STEPS) < 600


@pytest.mark.skipif(sys.platform == "win32", reason="it ends steps by their process groups")
def test_each_result_is_on_disk_before_the_next_step_starts(tmp_path):
    def python(code):
        return [sys.executable, "-S", "-c", code]

    steps = [
        Step("slow", 0.1, python("import time; time.sleep(60)")),
        Step("absent", 60, [str(tmp_path / "nothing")]),
        Step("bad", 60, python("raise SystemExit(3)")),
        Step("good", 60, python(f"print(open({str(tmp_path / 'summary.md')!r}).read())")),
    ]
    assert not run(steps, tmp_path)
    *before, last = (tmp_path / "summary.md").read_text().splitlines()
    assert (tmp_path / "4-good.log").read_text().strip().splitlines() == before
    for line, word in zip([*before, last], ["stopped", "missing", "failed", "passed"], strict=True):
        assert word in line
