"""The manual and the docstrings: their code runs, their links lead somewhere, and none is stale."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

import lazulite as lz
from scripts import make_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = [p for p in sorted((ROOT / "src").rglob("*.py")) if ">>> " in p.read_text("utf-8")]

BLOCK = re.compile(r"^(<!-- not run -->\n)?```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
CODE = re.compile(r"^```.*?^```$|`[^`\n]*`", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_code_runs_in_order(page, monkeypatch, tmp_path, capsys, pytestconfig):
    """A block that is marked `<!-- not run -->` must still be Python."""
    if (page.name, pytestconfig.option.device) == ("quantization.md", "mps"):
        pytest.skip("mps has no quantised weights")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    text, variables = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(2))  # for a traceback's line numbers
        code = compile(lines_above + block[2], str(page), "exec")
        if not block[1]:
            exec(code, variables)
    if page.name == "README.md":
        assert float(capsys.readouterr().out.split()[-1]) > 0.7


@each_page
def test_links_lead_to_files_and_headings(page):
    prose = CODE.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"(?<!!)\[[^]]*\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page_and_example():
    readme = (ROOT / "README.md").read_text("utf-8")
    for path in (*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")):
        assert f"({path.relative_to(ROOT).as_posix()})" in readme


@pytest.mark.cpu  # a tensor on another device prints that too
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_docstring_examples(source):
    parts = source.relative_to(ROOT / "src").with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    names = {"lz": lz, "nn": lz.nn}
    results = doctest.testmod(module, extraglobs=names, optionflags=doctest.ELLIPSIS)
    assert results.attempted
    assert not results.failed


def test_every_public_name_has_a_docstring():
    entries = [entry for _, some, _ in make_reference.sections() for entry in some]
    missing = [entry.name for entry in entries if not entry.summary]
    missing += [f"{e.name}.{x.name}" for e in entries for x in e.members if not x.summary]
    assert len(entries) > 400
    assert missing == []


def test_the_reference_is_current():
    written = make_reference.PAGE.read_text("utf-8")
    assert written.splitlines() == make_reference.page().splitlines(), "run `make reference`"
