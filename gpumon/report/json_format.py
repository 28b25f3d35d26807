"""Results as JSON."""

import json

import msgspec

from gpumon.decode.text import portable


def render_json(result: object) -> str:
    """In ASCII alone, so that it is the same in any locale and no character in it can act on a terminal."""
    text = json.dumps(portable(msgspec.to_builtins(result)), indent=2)
    return text.replace("##[", "#\\u0023[") + "\n"  # GitHub Actions obeys ##[...] anywhere in a line
