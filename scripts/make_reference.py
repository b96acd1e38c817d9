"""Write docs/reference.md from the signatures and docstrings of the public names."""

import importlib
import inspect
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import lazulite as lz

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"

# A name that several of these offer is described under the first.
MODULES = """
    nn nn.functional nn.init nn.utils nn.utils.parametrizations nn.utils.parametrize nn.utils.prune
    nn.utils.rnn optim optim.lr_scheduler optim.swa_utils
    data.transforms
    data.transforms.functional data
    metrics train report models lora autograd distributed linalg files export cuda mps compat
    fft func autograd.functional special distributions distributions.constraints
    sklearn
""".split()  # noqa: SIM905

MADE_BY_THE_LIBRARY = (
    *(BaseException, lz.autograd.Context, lz.dtype, lz.models.LanguageModel, lz.models.Predictor),
    *(lz.models.TextEncoder, lz.report.Summary, lz.train.Run),
)

INTRODUCTION = """\
# API reference

Each public name, with its arguments and the first paragraph of its docstring; `help(name)` has the
rest. `make reference` writes this page. A function marked † is also a method of tensors, and one
marked ‡ has an in-place method as well, such as `x.add_(y)`.
"""


class Entry(NamedTuple):
    name: str
    arguments: str
    summary: str  # empty if there is no docstring
    marks: str = ""
    members: tuple["Entry", ...] = ()


class Spelled(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def public(module: ModuleType) -> dict[str, Any]:
    """What a module lists in `__all__`; or else what a package holds, or a file defines."""
    names = vars(module).get("__all__") or [
        name
        for name in dir(module)
        if hasattr(module, "__path__")
        or getattr(getattr(module, name), "__module__", "") == module.__name__
    ]
    found = {name: getattr(module, name) for name in sorted(names, key=str.lower) if name[0] != "_"}
    return {name: x for name, x in found.items() if not isinstance(x, ModuleType)}


def is_described(x: Any) -> bool:
    """Constants and type aliases have no docstring of their own."""
    return isinstance(x, property) or (callable(x) and not hasattr(x, "__origin__"))


def arguments_of(x: Any, skipped: int = 0) -> str:
    if isinstance(x, property) or (isinstance(x, type) and issubclass(x, MADE_BY_THE_LIBRARY)):
        return ""
    if x is lz.Tensor:  # but not its subclass `Parameter`
        return ""
    if isinstance(x, type):  # `Module.__new__` takes anything, and would hide the real arguments
        x, skipped = x.__new__ if x.__init__ is object.__init__ else x.__init__, 1
        if not inspect.isfunction(x):
            return "()"
    plain = [
        each.replace(annotation=each.empty, default=default_of(each))
        for each in list(inspect.signature(x).parameters.values())[skipped:]
    ]
    return str(inspect.Signature(plain))


def default_of(parameter: inspect.Parameter) -> Any:
    x = parameter.default
    return Spelled(x.__name__) if inspect.isroutine(x) else x


def summary_of(x: Any) -> str:
    text = x.__doc__ if isinstance(x, type) else inspect.getdoc(x)  # a class's is never inherited
    summary = " ".join(inspect.cleandoc(text or "").split("\n\n")[0].split())
    code_apart = summary.split("`")
    code_apart[::2] = [prose.replace("*", r"\*").replace("<", r"\<") for prose in code_apart[::2]]
    return "`".join(code_apart)


def members_of(kind: type, everything: list[Any], owners: dict[int, str]) -> Iterator[Entry]:
    """Methods and properties, but for those that are described elsewhere."""
    bases = [base for base in kind.__mro__[1:] if not is_ours(base) or has(everything, base)]
    for name in sorted(dir(kind), key=str.lower):
        found = inspect.getattr_static(kind, name)
        inherited = any(hasattr(base, name) for base in bases)
        inherited |= type(found).__module__.startswith("sklearn.")  # its bases write methods
        if name[0] == "_" or inherited or (kind is lz.Tensor and mark_of(name.removesuffix("_"))):
            continue
        if is_described(x := getattr(kind, name)):
            owner = owners.setdefault(id(found), kind.__name__)
            if owner != kind.__name__:
                yield Entry(name, "", f"As in `{owner}`.")
                continue
            yield Entry(name, arguments_of(x, inspect.isfunction(found)), summary_of(x))


def mark_of(name: str) -> str:
    """Whether a function of `lz` is also a method, and has an in-place form."""
    if not (inspect.isroutine(getattr(lz, name, None)) and hasattr(lz.Tensor, name)):
        return ""
    return " ‡" if hasattr(lz.Tensor, name + "_") else " †"


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("lazulite.")


def has(things: list[Any], x: Any) -> bool:
    return any(x is each for each in things)


def sections() -> Iterator[tuple[ModuleType, list[Entry], list[str]]]:
    """Each module, with its entries and the names of its constants."""
    modules = [lz, *(importlib.import_module(f"lazulite.{name}") for name in MODULES)]
    everything = [x for module in modules for x in public(module).values()]
    first: dict[int, str] = {}
    owners: dict[int, str] = {}
    for module in modules:
        prefix = module.__name__.replace("lazulite", "lz", 1)
        entries, constants = [], []
        for name, x in public(module).items():
            marks = mark_of(name) if module is lz else ""
            if not is_described(x):
                constants.append(name)
            elif (path := first.setdefault(id(x), f"{prefix}.{name}")) != f"{prefix}.{name}":
                entries.append(Entry(name, "", f"`{path}`.", marks))
            else:
                members = tuple(members_of(x, everything, owners)) if isinstance(x, type) else ()
                entries.append(Entry(name, arguments_of(x), summary_of(x), marks, members))
        yield module, entries, constants


def bullets(entries: list[Entry] | tuple[Entry, ...], indent: str = "") -> Iterator[str]:
    """Neighbours that differ only in name, such as `conv1d` and `conv2d`, share a line."""
    for (arguments, summary, marks, members), alike in groupby(entries, lambda entry: entry[1:]):
        names = "`, `".join(entry.name for entry in alike)
        yield f"{indent}- `{names}{arguments}`{marks}: {summary}"
        yield from bullets(members, indent + "  ")


def page() -> str:
    links, lines = [], []
    for module, entries, constants in sections():
        name = module.__name__
        links.append(f"[{name.removeprefix('lazulite.')}](#{name.replace('.', '')})")
        lines += ["", f"## {name}", "", summary_of(module), "", *bullets(entries)]
        if constants:
            lines.append(f"- Constants and types: `{'`, `'.join(constants)}`.")
    return "\n".join([INTRODUCTION, " · ".join(links), *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
