"""One watch of a machine or one input: its samples, its log, and the launches found in it."""

from collections import deque

from msgspec.structs import asdict, replace

from gpumon.decode.decoder import Decoder
from gpumon.decode.event import Event
from gpumon.records import Exit, Header, Line, Metrics, Notice, Record, Setup, Signal, Started
from gpumon.run.hardware import Hardware
from gpumon.run.hints import Hints
from gpumon.run.launch import Interpreters, Launch
from gpumon.run.load import Load
from gpumon.run.log import Log, LogEntry

_LAUNCHES_KEPT = 500  # of a restart loop; the oldest go first


class Run:
    def __init__(self, interpreters: Interpreters, hints: Hints | None = None) -> None:
        self._interpreters = interpreters
        self.hints = hints or Hints()
        self.header: Header | None = None
        self.hardware = Hardware()
        self.load = Load()
        self.log = Log()
        self.launches = [Launch(interpreters)]
        self.notices: deque[Notice] = deque(maxlen=50)
        self.now = 0.0
        self.revision = 0  # moves with all but samples and plain lines: a view may keep its analysis until then
        self._decoder = Decoder()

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
        events = self._decoder.feed(line)
        self.log.add(LogEntry(line, events[0].kind if events else None))
        for event in events:
            self.revision += 1
            launch = self._launch_for(event)
            launch.add(event)
            if event.kind == "load":
                values = event.values
                self.load.add(
                    event.line if event.t is None else event.t,
                    values.get("kv_usage"),
                    values.get("running"),
                    values.get("waiting"),
                    launch.pressure.preemptions,
                )
        while self._decoder.problems:
            self.notices.append(Notice(self.now, self._decoder.problems.pop()))

    def _add_news(self, record: Started | Setup | Signal | Exit | Metrics | Notice) -> None:
        launch = self.launches[-1]
        match record:
            case Started():
                self._begin(Launch(self._interpreters, record))
            case Setup():
                known = {name: value for name, value in asdict(record).items() if value is not None}
                launch.setup = replace(launch.setup, **known)
            case Signal():
                launch.add_signal(record)
            case Exit():
                launch.add_exit(record)
            case Metrics():
                launch.add_metrics(record)
                self.load.add(record.t, record.kv_usage, record.running, record.waiting, launch.pressure.preemptions)
            case Notice():
                self.notices.append(record)

    def _launch_for(self, event: Event) -> Launch:
        launch = self.launches[-1]
        if event.container not in ("", launch.container):
            owner = next((old for old in reversed(self.launches) if old.container == event.container), None)
            if owner is None and (launch.container or launch.engine):
                return self._begin(Launch(self._interpreters, launch.start, event.container))
            launch = owner or launch
            launch.container = event.container
        if not launch.is_over_before(event):
            return launch
        launch.succeeded, launch.ended_at = True, launch.last_logged_at
        # A script that restarts its engine is still the same command.
        successor = Launch(self._interpreters, launch.start and replace(launch.start, t=self.now), launch.container)
        successor.setup = launch.setup
        return self._begin(successor)

    def _begin(self, launch: Launch) -> Launch:
        if self.launches[-1].blank:
            self.launches.pop()
        self.launches.append(launch)
        del self.launches[:-_LAUNCHES_KEPT]
        return launch
