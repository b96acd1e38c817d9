"""What type checkers and editors know of the public names. pyright's turn is in tests/peers."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

import lazulite as lz
from scripts import make_reference

ROOT = Path(__file__).parents[1]
PROGRAM = ROOT / "tests" / "typed_program.py"
PROJECT = jedi.Project(ROOT / "src")
MODULES = ["lazulite", *(f"lazulite.{name}" for name in make_reference.MODULES)]


def wrong_lines():
    lines = PROGRAM.read_text("utf-8").splitlines()
    return {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_the_stubs_are_current():
    """In a new process, since tests and `lazulite run` add to what the library has."""
    code = """if True:
        import sys
        sys.path.insert(0, "src")
        from scripts.make_stubs import stubs
        for path, text in stubs().items():
            assert path.read_text("utf-8") == text, path
    """
    result = python("-c", code)
    assert result.returncode == 0, f"run `make reference`\n{result.stderr}"


def test_mypy_reports_just_the_wrong_lines():
    report = python("-m", "mypy", "--follow-imports=silent", str(PROGRAM)).stdout
    assert set(map(int, re.findall(r":(\d+): error", report))) == wrong_lines(), report


def script(code):
    return jedi.Script(code, project=PROJECT, environment=jedi.InterpreterEnvironment())


def offered(code):
    return {x.name: x for x in script(code).complete() if x.name[0] != "_"}


@pytest.mark.parametrize(
    "expression", ["lz.randn(3)", "(lz.ones(2) @ lz.ones(2))", "lz.ones(2).exp().T", "model(x)"]
)
def test_an_editor_offers_exactly_what_a_tensor_has(expression):
    code = (
        f"import lazulite as lz\nmodel = lz.nn.Linear(3).to('cpu')\nx = lz.ones(3)\n{expression}."
    )
    assert set(offered(code)) == {name for name in dir(lz.Tensor) if name[0] != "_"}


def test_an_editor_shows_each_methods_docstring():
    names = offered("import lazulite as lz\nlz.Tensor.")
    undescribed = {name for name, x in names.items() if not x.docstring(raw=True)}
    assert undescribed <= {"grad", "requires_grad"}  # a slot, and a property that has a setter


@pytest.mark.parametrize("name", MODULES)
def test_each_public_function_is_a_definition_that_tools_can_read(name):
    """A function from a factory has no docstring for them, unless its module has a stub."""
    module = importlib.import_module(name)
    stub = Path(inspect.getfile(module)).with_suffix(".pyi")
    tree = ast.parse(stub.read_text("utf-8") if stub.exists() else "")
    spelled_out = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    for public, x in make_reference.public(module).items():
        if inspect.isroutine(x) and public not in spelled_out:
            assert "<" not in inspect.unwrap(x).__code__.co_qualname, f"add {name} to the stubs"
    for computed in re.findall(r"^__all__ = .*\bfor\b", inspect.getsource(module), re.MULTILINE):
        assert stub.exists(), f"type checkers cannot read {computed}"
