"""pyright reads the public names as mypy does."""

import json
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).parents[1] / "typed_program.py"


def test_pyright_reports_just_the_wrong_lines():
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    report = json.loads(subprocess.run([*command, PROGRAM], capture_output=True).stdout)
    errors = [each for each in report["generalDiagnostics"] if each["severity"] == "error"]
    lines = PROGRAM.read_text("utf-8").splitlines()
    wrong = {number for number, line in enumerate(lines) if line.endswith("# wrong")}
    assert {each["range"]["start"]["line"] for each in errors} == wrong, errors
