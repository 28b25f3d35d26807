"""The errors of one launch, each with its traceback, less those that the engine survived."""

from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from gpumon.decode.event import Event
from gpumon.schema import PhaseName

_FRAMES_KEPT = 300
_ERRORS_KEPT = 200
_SAME_OPENING = 20  # characters; the rest of a wrapped message, not another error in the same JSON entry
_READINGS_TO_SURVIVE = 2  # the first covers time from before the error

Speaker = tuple[str, int | str]


def speaker(event: Event) -> Speaker:
    """The process that printed a line. One process may go by several names, so its pid comes first."""
    return event.node, event.pid or event.rank


class Error(Struct):
    event: Event
    phase: PhaseName | None  # that its rank was in, by the log
    frames: list[str]  # as "file:function"
    later_frames: list[str]  # a chained exception or a shuffled paste puts the outer frames after the message
    announced: bool  # the engine had already said that it was going down
    busy_readings: int = 0  # since it was raised

    @property
    def recognised(self) -> bool:
        return self.event.name != "exception"

    @property
    def is_refusal(self) -> bool:
        """By one of the engine's own checks, which no launch survives."""
        return self.event.phase is not None

    def is_before(self, event: Event) -> bool:
        """A paste often gives the error first and the lines that led to it afterwards, so only the clock can tell."""
        return self.event.t is not None and event.t is not None and self.event.t < event.t


class Errors:
    def __init__(self) -> None:
        self.standing: list[Error] = []
        self.survived: Error | None = None  # the latest recognised one
        self._frames: defaultdict[Speaker, list[str]] = defaultdict(list)

    def all_frames(self) -> list[str]:
        lists = [*(error.frames for error in self.standing), *self._frames.values()]
        return [frame for frames in lists for frame in frames]

    def add_frame(self, event: Event) -> None:
        frames = self._frames[speaker(event)]
        if len(frames) < _FRAMES_KEPT:
            frames.append(f"{event.values.get('file', '')}:{event.values.get('function', '')}")

    def add(self, event: Event, phase: PhaseName | None, announced: bool) -> None:
        for error in self.standing[-4:]:
            same_line = (error.event.name, error.event.line, error.event.node) == (event.name, event.line, event.node)
            if same_line and event.message[:_SAME_OPENING] == error.event.message[:_SAME_OPENING]:
                error.event = event
                return
        frames, later = self._frames[speaker(event)], list[str]()
        self._frames[speaker(event)] = later
        self.standing.append(Error(event, phase, frames, later, announced))
        if len(self.standing) > _ERRORS_KEPT:
            middle = range(_ERRORS_KEPT // 2, _ERRORS_KEPT)
            del self.standing[next((at for at in middle if not self.standing[at].recognised), middle[0])]

    def last_frame(self, event: Event) -> str:
        """In which this error, not yet added, was raised."""
        return next(reversed(self._frames.get(speaker(event), ())), "")

    def note_progress(self, event: Event) -> None:
        """One rank has gone on to another phase."""
        self._outlive(lambda error: speaker(error.event) == speaker(event) and error.is_before(event))

    def note_success(self) -> None:
        """The whole engine has come up, or has run a batch."""
        self._outlive(lambda _: True)

    def note_reading(self, *, busy: bool) -> None:
        """The server reports its load even when a worker is gone. Only generated tokens show that all are alive."""
        for error in self.standing:
            error.busy_readings += busy
        self._outlive(lambda error: error.busy_readings >= _READINGS_TO_SURVIVE)

    def _outlive(self, survived: Callable[[Error], bool]) -> None:
        """A recognised error stands until it is seen to be survived; any other goes at the first sign of life."""
        kept = []
        for error in self.standing:
            if error.recognised and (error.is_refusal or not survived(error)):
                kept.append(error)
            elif error.recognised:
                self.survived = error
        self.standing = kept
        self._frames.clear()
