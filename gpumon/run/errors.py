"""The errors of one launch, each with its traceback, less those that the engine survived."""

from collections import defaultdict
from dataclasses import dataclass

from gpumon.decode.event import Event
from gpumon.schema import PhaseName

_FRAMES_KEPT = 300
_ERRORS_KEPT = 200
_SAME_OPENING = 20  # characters; the rest of a wrapped message, not another error in the same JSON entry

Speaker = tuple[str, int | str]


def speaker(event: Event) -> Speaker:
    """The process that printed a line. One process may go by several names, so its pid comes first."""
    return event.node, event.pid or event.rank


@dataclass
class Error:
    event: Event
    phase: PhaseName | None  # that its rank was in, by the log
    frames: list[str]  # as "file:function"
    later_frames: list[str]  # a chained exception or a shuffled paste puts the outer frames after the message
    announced: bool  # the engine had already said that it was going down

    @property
    def recognised(self) -> bool:
        return self.event.name != "exception"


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

    def outlive(self, by: Speaker | None) -> None:
        """The engine went on. A recognised error stands until its own rank does, or (`by` None) all of them."""
        kept = []
        for error in self.standing:
            if error.recognised and by not in (None, speaker(error.event)):
                kept.append(error)
            elif error.recognised:
                self.survived = error
        self.standing = kept
        self._frames.clear()
