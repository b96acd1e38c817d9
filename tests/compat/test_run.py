"""`lazulite run`: how it starts a program, and what that program then gets."""

import json
import subprocess
import sys

import pytest

from tests.compat import programs

pytestmark = [pytest.mark.cpu, pytest.mark.xdist_group("run")]


def lazulite_run(*arguments, cwd=None):
    command = [sys.executable, "-m", "lazulite", "run", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="module")
def failures():
    ended = lazulite_run(programs.__file__)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_program_gets_pytorchs_result(name, failures):
    assert name not in failures, failures[name]


@pytest.mark.parametrize("target", [["job/train.py"], ["-m", "job.train"]])
def test_a_program_starts_as_under_python(target, tmp_path):
    (tmp_path / "job").mkdir()
    script = "import sys, torch\nprint(__name__, sys.argv[1:], sys.path[0])\nsys.exit(3)"
    (tmp_path / "job" / "train.py").write_text(script)
    ended = lazulite_run(*target, "--help", "-m", "x", cwd=tmp_path)
    first = tmp_path.resolve() / ("" if "-m" in target else "job")
    assert (ended.returncode, ended.stdout) == (3, f"__main__ ['--help', '-m', 'x'] {first}\n")


def test_a_programs_error_keeps_its_traceback(tmp_path):
    (tmp_path / "train.py").write_text("raise ValueError('mine')")
    ended = lazulite_run("train.py", cwd=tmp_path)
    assert ended.returncode == 1
    assert ended.stderr.splitlines()[1].endswith('train.py", line 1, in <module>')
    assert ended.stderr.endswith("ValueError: mine\n")


@pytest.mark.parametrize("target", [["absent.py"], ["-m", "absent"]])
def test_a_missing_program_is_named(target, tmp_path):
    ended = lazulite_run(*target, cwd=tmp_path)
    assert (ended.returncode, len(ended.stderr.splitlines())) == (1, 1)
    assert "absent" in ended.stderr


def test_one_call_serves_a_notebook_even_after_other_work():
    script = """
import lazulite as lz
column = lz.arange(2.0)[:, None]
print(lz.nn.functional.mse_loss(column, column[:, 0]).item())
lz.compat.install()
import torch
print(torch.nn.functional.mse_loss(column, column[:, 0]).item())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"0.0", b"0.5"]


def test_install_refuses_once_pytorch_is_imported(monkeypatch):
    from lazulite import compat

    monkeypatch.setitem(sys.modules, "torch", object())
    with pytest.raises(RuntimeError, match="restart Python"):
        compat.install()
