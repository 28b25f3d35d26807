"""The colours that the screen, the text and the picture share. All are for a dark background."""

from typing import Literal

from gpumon.schema import Item, Outcome, PhaseName

BACKGROUND = "#0f131a"
PANEL = "#171d27"
RULE = "#2a3342"
TEXT = "#dde3ec"
MUTED = "#8b97a9"
ACCENT = "#62aeef"
GOOD = "#6fcf97"
WARNING = "#f2c05c"
BAD = "#f2737a"

FILL = 0.84  # the strength of a colour in a large area

ITEM_COLORS: dict[Item, str] = {
    "others": "#c98a6b",
    "weights": "#5b9df0",
    "draft": "#62d0e0",
    "overhead": "#8490a5",
    "activations": "#f2c05c",
    "kv": "#56c596",
    "state": "#e88bc0",
    "graphs": "#a98bf0",
    "free": "#394456",
}

# Of the timeline. Without a ledger there is only what the engine holds, or with no engine what is in use.
Layer = Item | Literal["kv_in_use", "engine", "trainer", "in_use"]

# From the bottom of the stack up.
LAYER_COLORS: dict[Layer, str] = {
    "others": ITEM_COLORS["others"],
    "trainer": "#b5c95a",
    "in_use": ITEM_COLORS["weights"],
    "engine": ITEM_COLORS["weights"],
    "weights": ITEM_COLORS["weights"],
    "draft": ITEM_COLORS["draft"],
    "state": ITEM_COLORS["state"],
    "kv_in_use": "#b9f5d8",
    "kv": ITEM_COLORS["kv"],
    "graphs": ITEM_COLORS["graphs"],
    "activations": ITEM_COLORS["activations"],
    "overhead": ITEM_COLORS["overhead"],
}

# A phase has the colour of what it allocates.
PHASE_COLORS: dict[PhaseName, str] = {
    "start": ITEM_COLORS["overhead"],
    "weights": ITEM_COLORS["weights"],
    "draft": ITEM_COLORS["draft"],
    "profile": ITEM_COLORS["activations"],
    "compile": "#f09a5b",
    "kv_cache": ITEM_COLORS["kv"],
    "graphs": ITEM_COLORS["graphs"],
    "warmup": "#e88bc0",
    "serving": "#9bd36a",
    "sleep": "#6f7fc9",
    "shutdown": "#6b778c",
}

OUTCOME_COLORS: dict[Outcome, str] = {
    "starting": ACCENT,
    "serving": GOOD,
    "stopped": MUTED,
    "failed": BAD,
    "unknown": WARNING,
}


def faded(color: str, strength: float) -> str:
    """Blended into the background, below a strength of 1."""
    channels = zip(bytes.fromhex(BACKGROUND[1:]), bytes.fromhex(color[1:]), strict=True)
    return "#" + bytes(round(paper + (ink - paper) * strength) for paper, ink in channels).hex()
