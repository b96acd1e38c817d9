"""Compiles small Python functions on integers to LLVM IR, for bookkeeping that must run natively.

The functions may use `if`, `while`, `for ... in range(stop)`, arithmetic and comparisons, each
other, and their module's integer constants. Every value is a 64-bit integer. `at[i]` is word i of
the memory at address `at`, and `call(address, ...)` calls a native function. `and` and `or`
evaluate both sides.
"""

from __future__ import annotations

import ast
import inspect
import itertools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

_OPERATIONS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.And: "and", ast.Or: "or"}
_TESTS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt"}
_TESTS |= {ast.GtE: "sge"}


def source(module: ModuleType, exported: Sequence[str]) -> str:
    """The IR of a module's functions. Its "kernel" gives the addresses of those `exported`."""
    tree = ast.parse(inspect.getsource(module))
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    lines = [line for node in functions for line in _Function(node, vars(module)).lines]
    lines.append("define void @kernel(ptr %found) nounwind {")
    for i, name in enumerate(exported):
        lines += [
            f"%{name} = getelementptr i64, ptr %found, i64 {i}",
            f"store ptr @{name}, ptr %{name}",
        ]
    return "\n".join([*lines, "ret void", "}"])


class _Function:
    """Each variable has a stack slot, which LLVM then turns into a register."""

    def __init__(self, node: ast.FunctionDef, constants: dict[str, Any]) -> None:
        self.constants, self.numbers = constants, itertools.count()
        arguments = [argument.arg for argument in node.args.args]
        names = [x for x in ast.walk(node) if isinstance(x, ast.Name)]
        self.variables = {*arguments, *(x.id for x in names if isinstance(x.ctx, ast.Store))}
        signature = ", ".join(f"i64 %given.{name}" for name in arguments)
        self.lines = [f"define internal i64 @{node.name}({signature}) nounwind {{"]
        self.lines += [f"%{name} = alloca i64" for name in sorted(self.variables)]
        self.lines += [f"store i64 %given.{name}, ptr %{name}" for name in arguments]
        self.block(node.body[bool(ast.get_docstring(node)) :])
        self.lines += ["ret i64 0", "}"]

    def emit(self, instruction: str) -> str:
        name = f"%v.{next(self.numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        label = f"block.{next(self.numbers)}"
        match node:
            case ast.Assign(targets=[target], value=value):
                self.lines.append(f"store i64 {self.value(value)}, ptr {self.place(target)}")
            case ast.AugAssign(target=target, op=op, value=value):
                self.statement(ast.Assign([target], ast.BinOp(target, op, value)))
            case ast.Expr(value=value):
                self.value(value)
            case ast.Return(value=value):
                self.lines += [f"ret i64 {self.value(value) if value else 0}", f"{label}:"]
            case ast.For(target=i, iter=ast.Call(func=ast.Name(id="range"), args=[stop])):
                step = ast.AugAssign(i, ast.Add(), ast.Constant(1))  # type: ignore[arg-type]
                self.statement(ast.Assign([i], ast.Constant(0)))
                self.statement(
                    ast.While(ast.Compare(i, [ast.Lt()], [stop]), [*node.body, step], [])
                )
            case ast.If(test=test) | ast.While(test=test):
                self.lines += [f"br label %{label}", f"{label}:"]
                holds = self.emit(f"icmp ne i64 {self.value(test)}, 0")
                self.lines += [f"br i1 {holds}, label %{label}.yes, label %{label}.no"]
                self.lines.append(f"{label}.yes:")
                self.block(node.body)
                after = label if isinstance(node, ast.While) else f"{label}.end"
                self.lines += [f"br label %{after}", f"{label}.no:"]
                self.block(node.orelse)
                self.lines += [f"br label %{label}.end", f"{label}.end:"]
            case _:
                raise SyntaxError(f"a native routine cannot hold `{ast.unparse(node)}`")

    def place(self, node: ast.expr) -> str:
        if isinstance(node, ast.Subscript):
            base = self.emit(f"inttoptr i64 {self.value(node.value)} to ptr")
            return self.emit(f"getelementptr i64, ptr {base}, i64 {self.value(node.slice)}")
        return f"%{ast.unparse(node)}"

    def value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value=int(number)):
                return str(int(number))
            case ast.Name(id=name) if name not in self.variables:
                return str(int(self.constants[name]))
            case ast.Name() | ast.Subscript():
                return self.emit(f"load i64, ptr {self.place(node)}")
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self.emit(f"sub i64 0, {self.value(operand)}")
            case ast.BinOp(left=a, op=op, right=b):
                return self.emit(f"{_OPERATIONS[type(op)]} i64 {self.value(a)}, {self.value(b)}")
            case ast.BoolOp(op=op, values=[first, *rest]):
                other = self.value(ast.BoolOp(op, rest) if rest[1:] else rest[0])
                return self.emit(f"{_OPERATIONS[type(op)]} i64 {self.value(first)}, {other}")
            case ast.Compare(left=a, ops=[test], comparators=[b]):
                bit = self.emit(f"icmp {_TESTS[type(test)]} i64 {self.value(a)}, {self.value(b)}")
                return self.emit(f"zext i1 {bit} to i64")
            case ast.Call(func=ast.Name(id=name), args=arguments):
                values, callee = [f"i64 {self.value(x)}" for x in arguments], f"@{name}"
                if name == "call":
                    callee = self.emit(f"inttoptr {values.pop(0)} to ptr")
                return self.emit(f"call i64 {callee}({', '.join(values)})")
        raise SyntaxError(f"a native routine cannot hold `{ast.unparse(node)}`")
