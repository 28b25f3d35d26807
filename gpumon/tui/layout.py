"""Shares the terminal's rows among the panels, by what matters most."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from textual.geometry import Region, Size

_ROOMY = 38  # rows from which panels are set apart by a blank one
_WIDE = 130  # columns from which two panels stand side by side
_SIDE_WIDTH = 58
_EDGES = ("header", "notice", "keys")


class Layout(Struct, frozen=True):
    order: Sequence[str]  # from top to bottom
    claims: Sequence[str]  # each mention lets that panel grow to its next height, if there is room
    filler: str  # takes what is left
    side: str | None = None  # stands beside the filler on a wide screen

    def arrange(self, size: Size, heights: Mapping[str, tuple[int, ...]]) -> dict[str, Region]:
        spacing = int(size.height >= _ROOMY)
        granted = self._grant(size.height - spacing, heights, spacing)
        width, y = inner_width(size), 0
        places = {}
        for name in (name for name in self.order if name in granted):
            y += 0 if name in _EDGES else spacing
            places[name] = Region((size.width - width) // 2, y, width, granted[name])
            y += granted[name]
        if "keys" in places:
            places["keys"] = places["keys"]._replace(y=size.height - 1)
        if self.side and heights[self.side] and self.filler in places and size.width >= _WIDE:
            places[self.filler], _, places[self.side] = _split(places[self.filler], _SIDE_WIDTH, 3)
        return places

    def _grant(self, room: int, heights: Mapping[str, tuple[int, ...]], spacing: int) -> dict[str, int]:
        granted: dict[str, int] = {}
        offers = {name: iter(heights[name]) for name in self.claims}
        for name in self.claims:
            if (height := next(offers[name], None)) is None:
                continue
            cost = height - granted.get(name, 0 if name in _EDGES else -spacing)
            if name == "diagnosis" and name not in granted and cost > room > 2 + spacing:
                height, cost = room - spacing, room  # some of it is better than any other panel
            if 0 <= cost <= room:
                granted[name], room = height, room - cost
        if filler := next((name for name in (self.filler, "timeline", "diagnosis") if name in granted), None):
            granted[filler] += room
        return granted


def inner_width(size: Size) -> int:
    return size.width - 2 if size.width > 20 else size.width


def _split(region: Region, right: int, between: int) -> tuple[Region, Region, Region]:
    left, rest = region.split_vertical(-right - between)
    return left, *rest.split_vertical(between)


WATCH = Layout(
    order=("header", "notice", "gpus", "timeline", "serving", "ledger", "diagnosis", "log", "keys"),
    claims=(
        *("header", "keys", "notice", "diagnosis", "timeline", "gpus", "ledger", "serving", "log"),
        *("diagnosis", "timeline", "serving", *["diagnosis"] * 3, "gpus", "timeline", "ledger", "diagnosis"),
        *("log", "serving", "timeline", "timeline", "ledger", *["diagnosis"] * 12, *["timeline"] * 3, "serving"),
        *("log", *["timeline"] * 5, "log", *["timeline"] * 5),
    ),
    filler="log",
    side="processes",
)


def expanded(name: str) -> Layout:
    """One panel, under as much of the timeline as its cursor needs."""
    above = ("timeline",) if name == "log" else ()
    return Layout(("header", "notice", *above, name, "keys"), (*_EDGES, name, *above, *above), filler=name)
