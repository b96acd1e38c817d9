"""Write the type stubs, from the signatures and docstrings that exist at run time.

A function is written once, and then attached to `Tensor`, given an in-place form, or wrapped for
`out=`. Many are made by a factory. Type checkers and editors can follow none of that, so the stubs
spell out the result. Anything that they can read in the source is only imported by a stub.
"""

import ast
import builtins
import functools
import importlib
import inspect
import sys
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import lazulite as lz
from lazulite.ops import keywords, on_demand

PACKAGE = Path(__file__).parents[1] / "src" / "lazulite"
on_demand.functions()
ATTACHED = dict(vars(lz.Tensor))  # before any subpackage that is loaded later can add to it

# These modules only gather names. A stub would hide any code of their own from the type check.
NAMESPACES = ("lazulite", "lazulite.nn.functional", "lazulite.special", "lazulite.fft")

HEADER = "# Written by scripts/make_stubs.py: run `make reference` rather than edit it.\n"
EMPTY = inspect.Parameter.empty


@functools.cache
def imports_of(module: str) -> dict[str, tuple[str, str | None]]:
    """Where each name that a module imports comes from, even if only type checkers import it."""
    found: dict[str, tuple[str, str | None]] = {}
    for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module]))):
        if isinstance(node, ast.ImportFrom):
            found |= {
                each.asname or each.name: (node.module or "", each.name) for each in node.names
            }
        elif isinstance(node, ast.Import):
            found |= {each.asname or each.name: (each.name, None) for each in node.names}
    return found


class Stub:
    """The lines of one stub, and the imports that they need."""

    def __init__(self, own_names: set[str]) -> None:
        self.own_names = own_names  # among which are `int`, `bool` and other built-in names
        self.imported: dict[tuple[str, str | None], str] = {}
        self.exported: set[tuple[str, str | None]] = set()  # imported anyway, as public names
        self.lines: list[str] = []

    def refer(self, module: str, name: str | None) -> str:
        """How to write a module's name here; or with None, the module itself."""
        if module == "builtins" and name is not None:
            return f"{self.refer(module, None)}.{name}" if name in self.own_names else name
        if (module, name) in self.exported:
            return str(name)
        if (module, name) not in self.imported:
            alias = name or module.replace(".", "_")
            while alias in self.own_names or alias in self.imported.values():
                alias = f"_{alias}"
            self.imported[module, name] = alias
        return self.imported[module, name]

    def annotation(self, text: Any, module: str, otherwise: str = "Any") -> str:
        """An annotation that was written in `module`. Lambdas have none: see `otherwise`."""
        if text is EMPTY:
            return self.refer("typing" if otherwise == "Any" else lz.Tensor.__module__, otherwise)
        if not isinstance(text, str):
            raise TypeError(f"{module} needs `from __future__ import annotations`.")
        tree = ast.parse(text, mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                is_built_in = hasattr(builtins, node.id)
                home = "builtins" if is_built_in else module
                node.id = self.refer(*imports_of(module).get(node.id, (home, node.id)))
        return ast.unparse(tree)

    def type_of(self, value: Any) -> str:
        kind = next(base for base in type(value).__mro__ if base.__name__[0] != "_")
        return "None" if value is None else self.refer(kind.__module__, kind.__name__)

    def function(self, name: str, function: Any, is_method: bool = False) -> None:
        original = inspect.unwrap(function)
        in_place = is_method and name[0] != "_" and name[-1] == "_"
        overloads = [] if in_place else typing.get_overloads(original)
        for form in overloads or [function]:
            signature, module = inspect.signature(form), original.__module__
            parameters = [self.parameter(each, module) for each in signature.parameters.values()]
            result = self.annotation(signature.return_annotation, module, "Tensor")
            if is_method:
                parameters[0] = parameters[0].replace(name="self", annotation=EMPTY, default=EMPTY)
            if not overloads and not in_place:
                parameters = self.with_common_keywords(function, parameters, result)
            if is_method and _is_augmenting(name):  # so that `param += 1` is still a parameter
                result = self.refer("typing", "Self")
            elif in_place:
                result = self.annotation(EMPTY, module, "Tensor")
            text = str(inspect.Signature(parameters))
            decorator = self.refer("typing", "overload") if overloads else None
            self.define(f"def {name}{text} -> {result}:", function.__doc__, decorator, is_method)

    def parameter(self, parameter: inspect.Parameter, module: str) -> inspect.Parameter:
        default = parameter.default
        if default is not EMPTY and not _is_literal(default):
            default = Verbatim("...")
        kind = Verbatim(self.annotation(parameter.annotation, module))
        return parameter.replace(annotation=kind, default=default)

    def with_common_keywords(
        self, function: Any, parameters: list[inspect.Parameter], result: str
    ) -> list[inspect.Parameter]:
        """The parameters, and those that a wrapper adds: `out`, and NumPy's names."""
        own = {each.name: each for each in parameters}
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return parameters
        wrappers = {f.__code__.co_name for f in _layers(function) if hasattr(f, "__code__")}
        common = inspect.isfunction(function) and function.__code__.co_filename == keywords.__file__
        added = {}
        if common or "renaming" in wrappers:
            added |= {
                old: own[new].annotation for old, new in keywords.NUMPY_NAMES.items() if new in own
            }
        if common and result == self.annotation(EMPTY, "", "Tensor"):
            added["out"] = Verbatim(f"{result} | None")
        return parameters + [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=Verbatim("..."), annotation=kind
            )
            for name, kind in added.items()
            if name not in own
        ]

    def attribute(self, name: str, attribute: property) -> None:
        getter: Any = inspect.unwrap(attribute.fget)
        declared = inspect.signature(getter).return_annotation
        if declared is EMPTY:
            kind = self.type_of(getter(lz.zeros(1, 1, device="cpu")))
        else:
            kind = self.annotation(declared, getter.__module__)
        self.define(f"def {name}(self) -> {kind}:", attribute.__doc__, "property", True)
        if attribute.fset is not None:
            self.define(
                f"def {name}(self, value: {kind}) -> None:",
                attribute.__doc__,
                f"{name}.setter",
                True,
            )

    def define(self, heading: str, doc: str | None, decorator: str | None, inside: bool) -> None:
        body = " ..."
        if doc:
            escaped = inspect.cleandoc(doc).replace("\\", "\\\\").removesuffix('"')
            escaped += '\\"' * doc.endswith('"') + "\n" * ("\n" in escaped)
            body = "\n" + textwrap.indent(f'"""{escaped}"""', "    ")
        text = (f"@{decorator}\n" if decorator else "") + heading + body
        self.lines.append(textwrap.indent(text, "    " * inside))

    def text(self, doc: str | None) -> str:
        imports = []
        for (module, name), alias in self.imported.items():
            statement = f"import {module}" if name is None else f"from {module} import {name}"
            imports.append(statement + ("" if alias == (name or module) else f" as {alias}"))
        return "\n".join([f'{HEADER}"""{doc}"""', "", *sorted(imports), "", *self.lines, ""])


class Verbatim(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (SyntaxError, ValueError):
        return False


def _is_augmenting(name: str) -> bool:
    """Whether this is the method behind `+=` or the like."""
    return name.startswith("__i") and f"__{name[3:]}" in ATTACHED


def _layers(function: Any) -> Iterator[Any]:
    """A function, and each one that it wraps."""
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def is_in_source(name: str, x: Any) -> bool:
    """Whether `x` is a class, or a plain function, that its module has under this name."""
    written = isinstance(x, type) or inspect.unwrap(x).__code__.co_qualname == name
    module = x.__module__
    return written and module not in NAMESPACES and getattr(sys.modules[module], name, None) is x


def tensor_methods() -> str:
    stub = Stub(set(ATTACHED))
    stub.lines += ["class TensorMethods:", f"    def __hash__(self) -> {stub.type_of(0)}: ..."]
    for name, x in sorted(ATTACHED.items()):
        function = x.fget if isinstance(x, property) else x
        if not inspect.isfunction(function) or function.__qualname__.startswith("Tensor."):
            continue
        if isinstance(x, property):
            stub.attribute(name, x)
        elif name[0] != "_" or name.endswith("__"):
            stub.function(name, x, is_method=True)
    doc = "The methods and attributes that `ops/` attaches to `Tensor`."
    return "# mypy: disable-error-code=override\n" + stub.text(doc)


def namespace(module: ModuleType) -> str:
    names = vars(module).get("__all__") or [name for name in dir(module) if name[0] != "_"]
    public = {name: getattr(module, name) for name in sorted(names)}
    stub = Stub(set(public))
    classes = {name: x for name, x in public.items() if isinstance(x, type)}
    stub.exported = {(x.__module__, name) for name, x in classes.items() if is_in_source(name, x)}
    for name, x in public.items():
        if isinstance(x, ModuleType):
            if module is lz and name in lz._SUBMODULES:
                stub.lines.append(f"from . import {name} as {name}")
        elif not callable(x):
            stub.lines.append(f"{name}: {stub.type_of(x)}")
        elif is_in_source(name, x):
            stub.lines.append(f"from {x.__module__} import {name} as {name}")
        elif isinstance(x, type):
            stub.lines.append(f"{name} = {stub.refer(x.__module__, x.__name__)}")
        else:
            stub.function(name, x)
    stub.lines += ["__version__: str"] * (module is lz)
    return stub.text(module.__doc__)


def stubs() -> dict[Path, str]:
    found = {PACKAGE / "ops" / "tensor_methods.pyi": tensor_methods()}
    for module in map(importlib.import_module, NAMESPACES):
        source = Path(inspect.getfile(module)).relative_to(Path(inspect.getfile(lz)).parent)
        found[PACKAGE / source.with_suffix(".pyi")] = namespace(module)
    return found


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, "utf-8", newline="\n")
