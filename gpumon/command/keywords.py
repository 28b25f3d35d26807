"""Changes as keyword arguments, for an engine that is started from Python."""

import json
from collections.abc import Sequence
from typing import Any

from gpumon.command.syntax import Kind, Syntax
from gpumon.command.values import json_object, key_value, with_key
from gpumon.schema import Change


def keyword_arguments(syntax: Syntax, changes: Sequence[Change]) -> str:
    """`LLM(..., max_model_len=5072)`. Changes that are not flags, or that have no value, are left out."""
    keywords: dict[str, Any] = {}
    partial, dropped = set(), []
    for change in changes:
        if change.kind != "flag":
            continue
        flag, *key = change.flag.split(".")
        flag = syntax.canonical(flag)
        name, kind = flag.lstrip("-").replace("-", "_"), syntax.flags.get(flag)
        value: Any = change.new
        if change.direction == "unset":
            dropped.append(".".join((name, *key)))
        elif value is not None and key:
            keywords = with_key(keywords, (name, *key), key_value(value) if isinstance(value, str) else value)
            partial.add(name)
        elif kind is Kind.JSON and isinstance(value, str):
            keywords[name] = json_object(value) or value
        elif kind is Kind.LIST and value is not None:
            keywords[name] = [key_value(item) for item in str(value).split()]
        elif value is not None:
            keywords[name] = value
    # Where only some keys change, the dict keeps the user's others.
    written = [
        f"{name}={{..., {_literal(value)[1:]}" if name in partial else f"{name}={_literal(value)}"
        for name, value in keywords.items()
    ]
    call = f"{syntax.python_class}({', '.join(['...', *written])})"
    return f"{call}  # without {', '.join(dropped)}" if dropped else call


def _literal(value: Any) -> str:
    """Like `repr`, with double quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value) if isinstance(value, str) else repr(value)
