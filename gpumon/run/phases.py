"""The phases of one launch, in whatever order the engine goes through them."""

from msgspec import Struct

from gpumon.schema import PhaseName

AFTER_READY: tuple[PhaseName, ...] = ("serving", "sleep", "shutdown")
_PAUSE_S = 2
_START_UP_KEPT = 64
_LIMIT = 1_000  # an engine may sleep and wake for weeks


class Span(Struct):
    name: PhaseName
    start: float | None


class Phases:
    def __init__(self) -> None:
        self.spans: list[Span] = []

    @property
    def current(self) -> PhaseName | None:
        return self.spans[-1].name if self.spans else None

    def start_of(self, name: PhaseName) -> float | None:
        return next((span.start for span in self.spans if span.name == name), None)

    def enter(self, name: PhaseName, t: float | None) -> None:
        if self.current in (name, "shutdown") or (self.current in AFTER_READY and name not in AFTER_READY):
            return
        if self._was_a_pause(name, t):
            self.spans.pop()
            return
        self.spans.append(Span(name, t))
        if len(self.spans) > _LIMIT:
            del self.spans[_START_UP_KEPT : _START_UP_KEPT + 2]

    def take_back(self, name: PhaseName) -> None:
        if self.current == name:
            self.spans.pop()

    def _was_a_pause(self, resumed: PhaseName, t: float | None) -> bool:
        """The moment between two captures or two pools is no phase of its own."""
        if self.current not in ("warmup", "profile") or len(self.spans) < 2 or self.spans[-2].name != resumed:
            return False
        return (t or 0) - (self.spans[-1].start or 0) < _PAUSE_S
