"""A release's flags, and the numbers that it gives them when the user does not."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from audit.packages import Package
from audit.source import called, parse


@dataclass
class Options:
    flags: set[str] = field(default_factory=set)
    # Every number that is assigned to a flag's name, on whichever card and condition.
    defaults: defaultdict[str, set[float]] = field(default_factory=lambda: defaultdict(set))


def read_options(folder: Path, package: Package) -> Options:
    options = Options()
    with_flag_fields = {path for pattern in package.flag_field_files for path in folder.glob(pattern)}
    for path in {path for pattern in package.option_files for path in folder.glob(pattern)}:
        for node in ast.walk(parse(path)):
            if isinstance(node, ast.Call) and called(node) == "add_argument":
                options.flags.update(_spellings(*node.args))
            if isinstance(node, ast.ClassDef) and path in with_flag_fields:
                options.flags.update(_field_flags(node))
            for name, value in _assignments(node):
                flag = package.local_names.get(name) or _flag(name.lower().removeprefix("default_"))
                options.defaults[flag].update(_numbers(value))
    return options


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _spellings(*nodes: ast.expr) -> Iterator[str]:
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.match(r"--?\w", node.value):
            yield node.value


def _field_flags(owner: ast.ClassDef) -> Iterator[str]:
    for node in owner.body:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            given = {each.arg: each.value for each in ast.walk(node.annotation) if isinstance(each, ast.keyword)}
            if "no_cli" not in given:
                yield from _spellings(given["cli_name"]) if "cli_name" in given else [_flag(node.target.id)]
                yield from _spellings(given["aliases"]) if "aliases" in given else []


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)], value):
            yield name, value
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            yield from zip(map(ast.unparse, targets), values, strict=False)
        case ast.AnnAssign(ast.Name(name), value=ast.expr() as value) | ast.keyword(str(name), value):
            yield name, value


def _numbers(node: ast.expr | None) -> Iterator[float]:
    match node:
        case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
            yield number
        case ast.IfExp(_, one, other):
            yield from (*_numbers(one), *_numbers(other))
        case ast.Dict(_, values):
            yield from (number for value in values for number in _numbers(value))
        case ast.Call(keywords=keywords):
            yield from (number for each in keywords if each.arg == "default" for number in _numbers(each.value))
