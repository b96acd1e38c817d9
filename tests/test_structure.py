"""What import-linter cannot see: circles between files, and private names across packages."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(SOURCE.rglob("*.py"))
}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in FILES.items()}

# Names that look private, but belong to a public interface: PyTorch's, or a named tuple's.
SHARED = {"_modules", "_parameters", "_buffers", "_replace", "_make", "_fields", "_asdict"}


def package(module):
    """`ops` is where tensors get their methods, so it counts as part of `core`."""
    return {"ops": "core"}.get(name := [*module.split("."), ""][1], name)


def running(node):
    """The nodes under this one, less those that only a type checker reads."""
    for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield child
        yield from running(child)


def imports(tree):
    """The module and the name for everything that a file imports, inside functions too."""
    for node in running(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield (whole, "") if whole in FILES else (node.module, alias.name)


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in SHARED


def test_no_files_import_each_other_in_a_circle():
    needs = {name: {module for module, _ in imports(tree)} - {name} for name, tree in TREES.items()}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) >= len(FILES)


def test_no_package_uses_the_private_names_of_another():
    owners, uses = defaultdict(set), []
    for name, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                owners[node.name].add(package(name))
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                owners[node.id].add(package(name))
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                if ast.unparse(node.value) in ("self", "cls", "super()"):
                    owners[node.attr].add(package(name))
                else:
                    uses.append((name, node.lineno, node.attr))
    # Other packages have attributes of their own with the names of a tensor's fields.
    owners |= {field: {"core"} for field in ("_value", "_spec", "_origin", "_alias", "_current")}
    found = [use for use in uses if owners[use[2]] and package(use[0]) not in owners[use[2]]]
    found += [
        (name, module, imported)
        for name, tree in TREES.items()
        for module, imported in imports(tree)
        if module in FILES and is_private(imported) and package(module) != package(name)
    ]
    assert found == []
