"""One watch of a machine or one input: its samples, its log, and the launches found in it."""

from collections import deque
from collections.abc import Callable

from msgspec.structs import asdict, replace

from gpumon.decode.decoder import Decoder
from gpumon.decode.event import Event
from gpumon.errors import InputError
from gpumon.records import Exit, Header, Line, Metrics, Notice, Record, Setup, Signal, Started
from gpumon.run.hardware import Hardware
from gpumon.run.hints import Hints
from gpumon.run.launch import Interpreters, Launch
from gpumon.run.load import Load
from gpumon.run.log import Log, LogEntry
from gpumon.run.ray import is_another_replica

# Of a restart loop, the latest launches are kept, and the gravest of those before.
_LATEST_KEPT = 500
_EARLIER_KEPT = 100
_ANSWERED = 'completions HTTP/1.1" 200 OK'


class Run:
    def __init__(self, interpreters: Interpreters, hints: Hints | None = None) -> None:
        self._interpreters = interpreters
        self.hints = hints or Hints()
        self.header: Header | None = None
        self.hardware = Hardware()
        self.load = Load()
        self.log = Log()
        self.launches = [Launch(interpreters)]  # those that are kept
        self.numbered = {1: self.launches[0]}  # the same, by their numbers in the whole input
        self.launch_count = 1
        self.gravity: Callable[[int], int] = self._gravity  # of an old launch, by its number; at 0 it is dropped
        self.speaking = self.launches[0]  # the one that the latest event belonged to
        self.notices: deque[Notice] = deque(maxlen=50)
        self.now = 0.0
        self.revision = 0  # moves with all but samples and plain lines: a view may keep its analysis until then
        self._decoder = Decoder()
        self._gravities: dict[int, int] = {}

    def launch(self, number: int) -> Launch:
        if number in self.numbered:
            return self.numbered[number]
        if 1 <= number <= self.launch_count:
            kept = f"the last {_LATEST_KEPT} and the first {_EARLIER_KEPT} that went wrong"
            raise InputError(f"launch {number} of {self.launch_count} is not kept, only {kept}; give that part alone")
        raise InputError(f"there is no launch {number}: the input holds {self.launch_count}, counted from 1")

    def feed(self, record: Record) -> None:
        if isinstance(record, Header):
            self.header = record
            return
        if record.t is not None and record.t > self.now:
            self.now = record.t
        match record:
            case Line():
                self._add_line(record)
            case Started() | Setup() | Signal() | Exit() | Metrics() | Notice():
                self.revision += 1
                self._add_news(record)
            case _:
                self.hardware.feed(record)

    def _add_line(self, line: Line) -> None:
        if (text := self.hints.secrets.hide(line.text)) != line.text:
            line = replace(line, text=text)
        events = self._decoder.feed(line)
        self.log.add(LogEntry(line, events[0].kind if events else None))
        # No row reads these, as a keyword would have every request of a long log decoded.
        if not self.speaking.ready and line.text.endswith(_ANSWERED) and self.speaking.note_answer():
            self.revision += 1
        for event in events:
            self.revision += 1
            launch = self.speaking = self._launch_for(event, line.text)
            launch.add(event)
            if event.kind == "load":
                values = event.values
                self.load.add(
                    event.line if event.t is None else event.t,
                    values.get("kv_usage"),
                    values.get("running"),
                    values.get("waiting"),
                    launch.pressure.preemptions,
                    values.get("generated"),
                )
        while self._decoder.problems:
            self.notices.append(Notice(self.now, self._decoder.problems.pop()))

    def _add_news(self, record: Started | Setup | Signal | Exit | Metrics | Notice) -> None:
        launch = self.launches[-1]
        match record:
            case Started():
                self._begin(Launch(self._interpreters, record))
            case Setup():
                launch = launch if launch.start else self.speaking  # a bare log may hold several containers' lines
                known = {name: value for name, value in asdict(record).items() if value is not None}
                launch.setup = replace(launch.setup, **known)
            case Signal():
                launch.add_signal(record)
            case Exit():
                launch.add_exit(record)
            case Metrics():
                launch.add_metrics(record)
                preemptions = launch.pressure.preemptions
                self.load.add(record.t, record.kv_usage, record.running, record.waiting, preemptions, record.throughput)
            case Notice():
                self.notices.append(record)

    def _launch_for(self, event: Event, text: str) -> Launch:
        launch = self.launches[-1]
        if event.container not in ("", launch.container):
            owner = next((old for old in reversed(self.launches) if old.container == event.container), None)
            if owner is None and (launch.container or launch.engine):
                return self._begin(Launch(self._interpreters, launch.start, event.container))
            launch = owner or launch
            launch.container = event.container
        if not launch.is_over_before(event) or is_another_replica(launch, event, text):
            return launch
        launch.succeeded, launch.ended_at = True, launch.last_logged_at
        # A script that restarts its engine is still the same command.
        successor = Launch(self._interpreters, launch.start and replace(launch.start, t=self.now), launch.container)
        if launch.start:
            successor.setup = launch.setup
        return self._begin(successor)

    def _begin(self, launch: Launch) -> Launch:
        if self.launches[-1].blank:
            self.launches.pop()
        else:
            self.launch_count += 1
        self.launches.append(launch)
        self.numbered[self.launch_count] = self.speaking = launch
        aged = self.launch_count - _LATEST_KEPT
        if aged in self.numbered and aged not in self._gravities:
            self._make_room(aged)
        return launch

    def _make_room(self, aged: int) -> None:
        self._gravities[aged] = self.gravity(aged)
        least = min(reversed(self._gravities), key=self._gravities.__getitem__)
        if not self._gravities[least] or len(self._gravities) > _EARLIER_KEPT:
            del self._gravities[least]
            self.launches.remove(self.numbered.pop(least))

    def _gravity(self, number: int) -> int:
        launch = self.numbered[number]
        if launch.fatal or any(error.recognised for error in launch.errors.standing):
            return 2
        return int(not launch.ready or launch.saw("exited", "shell_killed", "time_limit"))
