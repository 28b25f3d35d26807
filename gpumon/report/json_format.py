"""Results as JSON."""

import json
import math
from typing import Any

import msgspec


def render_json(result: object) -> str:
    """In ASCII alone, so that it is the same in any locale and no character in it can act on a terminal."""
    text = json.dumps(portable(msgspec.to_builtins(result)), indent=2)
    return text.replace("##[", "#\\u0023[") + "\n"  # GitHub Actions obeys ##[...] anywhere in a line


def portable(value: Any) -> Any:
    """Without what strict parsers refuse: NaN, and the lone surrogates that stand for an argument's stray bytes."""
    match value:
        case dict():
            return {portable(key): portable(item) for key, item in value.items()}
        case list() | tuple():
            return [portable(item) for item in value]
        case str():
            return value.encode(errors="replace").decode()
        case float() if not math.isfinite(value):
            return None
    return value
