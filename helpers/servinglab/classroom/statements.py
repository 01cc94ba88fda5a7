"""A cell's statements, each with the names that it reads, binds and may change."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath

from IPython.core.inputtransformer2 import TransformerManager

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|capture)\b.*|(?<![^\n])( *)%time +")
_READING_METHODS = {"get", "items", "keys", "values", "copy", "index", "count", "format", "join"}
_READING_FUNCTIONS = {*vars(builtins), "display", "pprint"} - {"setattr", "delattr", "next"}


@dataclass(frozen=True)
class Statement:
    code: str  # without comments or layout, so two that mean the same are equal
    binds: frozenset[str]
    reads: frozenset[str]
    reads_later: frozenset[str]  # in a function's body, so whenever that is called
    changes: frozenset[str]  # as `table[key] = 1` and `global table` do
    may_change: frozenset[str]  # as `items.append(1)` and `fill(table)` may
    first_arguments: Mapping[str, str]  # `check.waste(f)` gives {"check.waste": "f"}
    replaces: bool  # What it binds owes nothing to an earlier binding.
    is_mutable: bool  # It binds something other than a module, a function or a constant.
    has_body: bool  # It makes a function, whose changes happen where that is called.
    only_defines: bool


@lru_cache(maxsize=4096)
def statements_in(source: str) -> tuple[Statement, ...]:
    """A cell's top-level statements. Raises `SyntaxError` as running the cell would."""
    try:
        with warnings.catch_warnings(action="ignore"):
            python = TransformerManager().transform_cell(_WRAPPING_MAGIC.sub(r"\2", source))
            return tuple(map(_statement, ast.parse(python).body))
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from None


def reachable(names: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    """These names, and all that `links` leads to from them."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += links.get(name, ())
    return found


def _statement(node: ast.stmt) -> Statement:
    code = ast.unparse(node)
    table = symtable.symtable(code, "<cell>", "exec")
    inner = [symbol for symbol in _inner_symbols(table) if symbol.is_global()]
    binds = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    reads_later = {s.get_name() for s in inner if s.is_referenced()}
    reads = reads_later | {s.get_name() for s in table.get_symbols() if s.is_referenced()}
    # A module that a cell writes is tracked like a name, such as "helpers.py".
    match node:
        case ast.AugAssign():
            reads |= binds
        case ast.Import(names=modules):
            reads |= {f"{module.name}.py" for module in modules}
        case ast.ImportFrom(module=module, names=names):
            reads.add(f"{module}.py")
            binds |= {"*"} & {name.name for name in names}
        case ast.Expr(ast.Call(args=[ast.Constant("writefile"), ast.Constant(str(line)), _])):
            binds |= {PurePath(word).name for word in line.split()[-1:]}
        case ast.Expr(ast.Call(args=[ast.Constant("run"), ast.Constant(str(line))])):
            reads |= {PurePath(word).name for word in line.split()}
            binds.add("*")
    stored, passed = set(_stored_into(node)), set(_passed_to_calls(node))
    only_defines = isinstance(node, _FUNCTIONS) and not node.decorator_list
    is_constant = isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(
        node.value, ast.Constant | ast.JoinedStr
    )
    return Statement(
        code=code,
        binds=frozenset(binds),
        reads=frozenset(reads),
        reads_later=frozenset(reads_later),
        changes=frozenset(stored & reads | {s.get_name() for s in inner if s.is_assigned()}),
        may_change=frozenset(reachable(stored | passed, _aliases(node)) & reads),
        first_arguments=dict(_first_arguments(node)),
        replaces=isinstance(node, (ast.Assign, ast.ClassDef, *_FUNCTIONS)),
        is_mutable=not (only_defines or is_constant or isinstance(node, _IMPORTS)),
        has_body=any(isinstance(each, (ast.Lambda, *_FUNCTIONS)) for each in ast.walk(node)),
        only_defines=only_defines,
    )


def _inner_symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    for inner in table.get_children():
        yield from inner.get_symbols()
        yield from _inner_symbols(inner)


def _stored_into(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield from _root(node)


def _passed_to_calls(statement: ast.stmt) -> Iterator[str]:
    """Yield the names whose objects are passed to a call that may change them."""
    for node in ast.walk(statement):
        match node:
            case ast.Call(func=ast.Attribute(attr=method)) if method not in _READING_METHODS:
                yield from _root(node.func)
            case ast.Call(func=ast.Name(function)) if function not in _READING_FUNCTIONS:
                pass
            case _:
                continue
        for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
            yield from _root(argument)


def _aliases(statement: ast.stmt) -> dict[str, set[str]]:
    """After `for row in table`, a change to `row` is a change to `table`."""
    aliases: dict[str, set[str]] = {}
    for node in ast.walk(statement):
        match node:
            case (
                ast.Assign(targets=[target, *_], value=value)
                | ast.For(target=target, iter=value)
                | ast.comprehension(target=target, iter=value)
            ):
                for name in _names(target):
                    aliases.setdefault(name, set()).update(_names(value))
    return aliases


def _first_arguments(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    if isinstance(statement, ast.Expr | ast.Assign | ast.Assert):
        for node in ast.walk(statement):
            match node:
                case ast.Call(func=ast.Attribute(ast.Name(owner), method), args=[first, *_]):
                    if not isinstance(first, ast.Starred):
                        yield f"{owner}.{method}", ast.unparse(first)


def _root(node: ast.expr) -> set[str]:
    """`table` in `table[key].rows` and in `table.get(key)[0]`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        if isinstance(node, ast.Call) and not isinstance(node.func, ast.Attribute):
            return set()
        node = node.func if isinstance(node, ast.Call) else node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _names(node: ast.expr) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
