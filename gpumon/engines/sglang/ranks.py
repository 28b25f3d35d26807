"""What each of SGLang's ranks logged about its memory, in order."""

from collections import defaultdict

from msgspec import Struct

from gpumon.decode.event import Event
from gpumon.engines.evidence import Evidence, Figure
from gpumon.engines.figures import having
from gpumon.run.errors import Speaker, speaker


class Rank(Struct, frozen=True):
    """The target's lines, and the draft's: no line says which it is, only their order does."""

    events: list[Event]
    target: list[Event]
    draft: list[Event]

    def first(self, name: str, *, draft: bool = False) -> Event | None:
        return next((event for event in (self.draft if draft else self.target) if event.name == name), None)

    def total(self, name: str, *keys: str, draft: bool | None = None) -> Figure | None:
        """The sum of those sizes over every such line."""
        source = self.events if draft is None else self.draft if draft else self.target
        events = [event for event in source if event.name == name]
        values = [event.values.get(key, 0) for event in events for key in keys]
        size = sum(sum(value) if isinstance(value, list) else value for value in values)
        if len(events) > 1:
            return Figure(size, "derived")
        return Figure(size, "logged", events[0].line) if events else None

    @property
    def readings(self) -> list[Event]:
        """The lines that give the free memory."""
        return having(self.events, "free")


def read_ranks(evidence: Evidence) -> list[Rank]:
    by_speaker: defaultdict[Speaker, list[Event]] = defaultdict(list)
    for event in evidence.launch.events:
        if event.table == "sglang" and event.kind == "info":
            by_speaker[speaker(event)].append(event)
    # A fragment that fails in the draft, with one load a rank, shows the draft's load.
    only_draft = evidence.phase == "draft" and all(event.phase != "draft" for event in evidence.launch.events)
    only_draft = only_draft and not evidence.launch.saw("weights_end")
    return [_split(events, only_draft) for events in by_speaker.values()]


def _split(events: list[Event], only_draft: bool) -> Rank:
    target: list[Event] = []
    draft: list[Event] = []
    loading_draft, pools_done = only_draft, False
    for event in events:
        loading_draft = loading_draft or event.phase == "draft"
        is_draft = loading_draft if event.name.startswith("weights") else pools_done and event.name == "kv_pool"
        (draft if is_draft else target).append(event)
        pools_done = pools_done or event.name == "pools_end"
    return Rank(events, target, draft)
