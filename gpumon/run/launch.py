"""One start of an engine: its events, phases, errors and end."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from gpumon.decode.event import Event
from gpumon.records import Exit, Metrics, Setup, Signal, Started
from gpumon.run.errors import Errors, Speaker, speaker
from gpumon.run.phases import AFTER_READY, Phases
from gpumon.run.pressure import Backlog, Pressure
from gpumon.schema import PhaseName

_REPEATS_KEPT = 64  # of one event from one process; progress bars and refused requests recur without end
_EVENTS_KEPT = 20_000
_LOADING = ("weights", "draft")
_FIRST_PHASES = ("start", "weights")
_UNTIL_SIZED = (*_FIRST_PHASES, "profile", "kv_cache")
_BEFORE_THE_WEIGHTS = ("gpu_total", "distributed_begin")
_RANKS_DIE_WITHIN_S = 15
_SAID_ONCE = ("weights_end", "kv_available")
_SETTINGS = ("length", "utilization", "fraction")  # as a refusal repeats them

# By engine. Each settles what a line means where that depends on earlier ones.
Interpreters = Mapping[str, Callable[[Event, "Launch"], Event]]


class Launch:
    def __init__(self, interpreters: Interpreters, start: Started | None = None, container: str = "") -> None:
        self._interpreters = interpreters
        self.start = start
        self.container = container
        self.setup = Setup(0.0)
        self.engine: str | None = None
        self.events: list[Event] = []
        self.phases = Phases()
        self.errors = Errors()
        self.pressure = Pressure()
        self.metered_preemptions = False  # by /metrics, which misses none
        self.logged_pids: set[int] = set()
        self.ready = False
        self.fatal: Event | None = None  # the first sign of going down, unless a stop came before it
        self.stop: Event | Signal | None = None  # the first sign of a deliberate stop, unless it was going down
        self.exit: Exit | None = None
        self.started_at = start.t if start else None
        self.ended_at: float | None = None
        self.last_logged_at: float | None = None
        self.succeeded = False  # by another launch in the same log
        self.playing = False  # its log is being replayed, and has not ended yet
        self._readiness_is_hearsay = False  # only a line that any web application prints has said so
        self._latest: dict[str, Event] = {}
        self._heard: Counter[tuple[str, Speaker]] = Counter()
        self._most_heard: Counter[str] = Counter()
        self._rank_phases: dict[Speaker, PhaseName] = {}
        self._logged_preemptions: Counter[str] = Counter()  # by rank
        if start and not start.attached:
            self.phases.enter("start", start.t)

    @property
    def model(self) -> str | None:
        for event in self.events:
            values = event.values.get("settings", event.values)
            if isinstance(name := values.get("model") or values.get("model_path"), str):
                return name
        return None

    @property
    def port(self) -> int | None:
        port: int | None = self.value("listening", "port")
        return port

    @property
    def environment(self) -> dict[str, str]:
        """Whichever of card, driver, cuda, torch, engine and version the log shows."""
        shown = [event.values for event in reversed(self.named("environment"))]
        return {name: text.replace("_", " ") for values in shown for name, text in values.items()}

    @property
    def blank(self) -> bool:
        return self.start is None and not self._latest

    def saw(self, *names: str) -> bool:
        return any(name in self._latest for name in names)

    def latest(self, name: str) -> Event | None:
        return self._latest.get(name)

    def value(self, name: str, key: str) -> Any:
        """From the latest event of that name, or None."""
        event = self._latest.get(name)
        return event.values.get(key) if event else None

    def named(self, *names: str) -> list[Event]:
        return [event for event in self.events if event.name in names]

    def times_heard(self, event: Event) -> int:
        """How often this event's process has printed it before."""
        return self._heard[event.name, speaker(event)]

    def is_over_before(self, event: Event) -> bool:
        """Whether this event can only belong to the next launch."""
        if event.table not in self._interpreters or self._replaces(event):
            return False
        if self.saw("exited", "shell_killed"):
            # A paste may open with how it ended.
            begins = event.kind == "error" or event.phase in _UNTIL_SIZED or event.name in _BEFORE_THE_WEIGHTS
            return event.kind == "banner" or (begins and self.engine is not None)
        if self._readiness_is_hearsay and self._goes_on_starting(event):
            return False
        if self._contradicts_refusal(event) or self._fails_to_start_again(event) or self._comes_after_the_end(event):
            return True
        ended = bool(self.fatal or self.stop or any(error.recognised for error in self.errors.standing))
        if event.kind == "banner":
            return ended or self.phases.current not in (None, "start")
        if event.kind != "info" or event.phase not in _UNTIL_SIZED:
            return False
        if self.ready:
            return event.phase in _FIRST_PHASES or (event.name in _SAID_ONCE and self._has_other_figures(event))
        return ended and self._begins_again(event)

    def add(self, event: Event) -> None:
        self.engine = self.engine or (event.table if event.table in self._interpreters else None)
        if event.table in self._interpreters and event.table != self.engine:
            return
        if self._replaces(event) and event.kind != "error":
            self.events = [event if old is self._latest[event.name] else old for old in self.events]
            self._latest[event.name] = event
            return
        if self._readiness_is_hearsay and event.table == self.engine and self._goes_on_starting(event):
            self.ready = self._readiness_is_hearsay = False
            self.phases.take_back("serving")
        if self.engine:
            event = self._interpreters[self.engine](event, self)
        self._note_time(event)
        self._fold(event)
        self._remember(event)

    def add_signal(self, signal: Signal) -> None:
        if not (self.fatal or isinstance(self.stop, Signal)):
            self.stop = signal
            self.phases.enter("shutdown", signal.t)

    def add_exit(self, record: Exit) -> None:
        self.exit, self.ended_at = record, record.t

    def add_metrics(self, metrics: Metrics) -> None:
        # SGLang answers /metrics before its warm-up request, so where there is a log, the log says when it is ready.
        if not self.saw("listening") or self.ready:
            self._note_work(metrics.t, metrics.throughput or 0)
        self.metered_preemptions |= metrics.preemptions is not None
        if self.ready and metrics.asleep is not None:
            self.phases.enter("sleep" if metrics.asleep else "serving", metrics.t)
        backlog = Backlog(metrics.kv_usage or 0, metrics.running or 0, metrics.waiting or 0, metrics.kv_usage)
        self.pressure.add_reading(metrics.t, None, backlog)
        self.pressure.count_preemptions(metrics.t, None, metrics.preemptions or 0)

    def note_answer(self) -> bool:
        """A paste may lack the line that says it is up. Earlier in a start, the answer is some other server's."""
        if self.saw("engine_ready", "listening", "summary"):
            self._become_ready(self.last_logged_at)
        return self.ready

    def _become_ready(self, t: float | None) -> None:
        if self.ready or self.fatal or self.stop or any(error.is_refusal for error in self.errors.standing):
            return
        self.ready = True
        if self.phases.current != "sleep":
            self.phases.enter("serving", t)

    def _add_ready_line(self, event: Event) -> None:
        if self.ready and not self._readiness_is_hearsay:
            return
        self._become_ready(event.t)
        if self.ready:
            self.errors.note_success()
            self._readiness_is_hearsay = event.table != self.engine and not self.saw("engine_ready", "routes")

    def _note_work(self, t: float | None, generated: float | None) -> None:
        """A reading without the figure is of the kind that is only logged for a batch."""
        if self.fatal or self.stop:
            return
        self._readiness_is_hearsay = False
        self._become_ready(t)
        if generated is None:
            self.errors.note_success()
        else:
            self.errors.note_reading(busy=generated > 0)

    def _replaces(self, event: Event) -> bool:
        old = self._latest.get(event.name)
        same = old is not None and (old.line, old.node) == (event.line, event.node)
        return same and event.kind not in ("load", "frame")  # one JSON entry may hold a whole traceback

    def _goes_on_starting(self, event: Event) -> bool:
        """Whether this is the next step of the start that was under way, and not a new one."""
        if event.name == "start_failed":
            return True
        if event.phase is None or event.phase in AFTER_READY or self.saw(event.name):
            return False
        return event.phase != "start" or all(span.name in ("start", "serving") for span in self.phases.spans)

    def _contradicts_refusal(self, event: Event) -> bool:
        """A refused launch never serves, and its process neither gets further nor is refused for other settings."""
        for refusal in (error.event for error in self.errors.standing if error.is_refusal):
            if event.kind in ("ready", "load") or (event.name == "engine_ready" and event.rank == refusal.rank):
                return True
            if event.phase and speaker(event) == speaker(refusal):
                settings = (name for name in _SETTINGS if name in event.values and name in refusal.values)
                changed = event.kind == "error" and any(event.values[name] != refusal.values[name] for name in settings)
                if changed or refusal.phase == "start" != event.phase:
                    return True
        return False

    def _fails_to_start_again(self, event: Event) -> bool:
        refused = event.kind == "error" and event.phase is not None
        return self.ready and (refused or (event.name == "start_failed" and not self.errors.standing))

    def _comes_after_the_end(self, event: Event) -> bool:
        """An early step by a process not heard before, too long after the crash to be a slow rank's."""
        early = event.phase in _FIRST_PHASES or event.name in _BEFORE_THE_WEIGHTS
        if not (self.fatal and early and event.kind == "info") or event.pid in self.logged_pids:
            return False
        return self.fatal.t is not None and event.t is not None and event.t - self.fatal.t > _RANKS_DIE_WITHIN_S

    def _begins_again(self, event: Event) -> bool:
        """Whether a process that has failed, or a new one by its name, repeats a step of the start."""
        failed = {speaker(error.event) for error in self.errors.standing}
        earlier = [old for old in self.named(event.name) if speaker(old) in failed]
        if event.pid and event.pid not in self.logged_pids:
            return any(old.rank == event.rank and old.node == event.node for old in earlier)
        repeated = any(speaker(old) == speaker(event) for old in earlier)
        return repeated and (event.phase in _FIRST_PHASES or self._has_other_figures(event))

    def _has_other_figures(self, event: Event) -> bool:
        """A report may quote a line once more, which begins nothing."""
        earlier = [old.values for old in self.named(event.name) if old.rank == event.rank]
        return bool(earlier) and event.values not in earlier

    def _note_time(self, event: Event) -> None:
        if event.t is not None:
            self.started_at = event.t if self.started_at is None else self.started_at
            self.last_logged_at = event.t

    def _fold(self, event: Event) -> None:
        match event.kind:
            case "load":
                self._add_load(event)
            case "ready":
                self._add_ready_line(event)
            case "frame":
                self.errors.add_frame(event)
            case "error" if not self.stop or event.table == "host":
                self.errors.add(event, self._phase_of(event), announced=self.fatal is not None)
            case "fatal" if not (self.fatal or self.stop):
                self.fatal = event
            case "stop" if not (self.fatal or self.stop):
                self.stop = event
                self.phases.enter("shutdown", event.t)
        if event.phase and event.kind != "error":
            self._advance(event, event.phase)

    def _phase_of(self, error: Event) -> PhaseName | None:
        """Ranks load at their own pace. After that they move together, and mostly only the first one logs."""
        own = self._rank_phases.get(speaker(error))
        return error.phase or (own if own in _LOADING and not self.ready else self.phases.current)

    def _advance(self, event: Event, phase: PhaseName) -> None:
        self._rank_phases[speaker(event)] = phase
        if self.fatal or self.stop:
            return
        self.errors.note_progress(event)
        # A slow rank repeats what the others have said; that does not take the launch back.
        if self.times_heard(event) >= self._most_heard[event.name] and (phase != "start" or not self.phases.spans):
            self.phases.enter(phase, event.t)

    def _add_load(self, event: Event) -> None:
        values = event.values
        self._note_work(event.t, values.get("generated"))
        if "kv_usage" in values:
            usage = max(values["kv_usage"], values.get("side_usage", 0))
            waiting = values["waiting"] + values.get("swapped", 0)
            details = values["kv_usage"], values.get("state_usage"), values.get("window_usage"), values.get("tokens")
            backlog = Backlog(usage, values["running"], waiting, *details, event.rank)
            self.pressure.add_reading(event.t, event.line, backlog)
        if preempted := values.get("preempted", event.name == "preemption"):
            self._logged_preemptions[event.rank] += preempted
        total = values.get("preemptions") or self._preemptions_of_replicas()
        self.pressure.count_preemptions(event.t, event.line, total)

    def _preemptions_of_replicas(self) -> int:
        """The ranks of one replica log the same ones, but each data-parallel replica has its own."""
        most: Counter[str] = Counter()
        for rank, count in self._logged_preemptions.items():
            replica = re.match(r"DP\d+", rank)
            name = replica[0] if replica else ""
            most[name] = max(most[name], count)
        return most.total()

    def _remember(self, event: Event) -> None:
        self._latest[event.name] = event
        if event.kind in ("load", "frame") or len(self.events) >= _EVENTS_KEPT:
            return
        if event.pid:
            self.logged_pids.add(event.pid)
        key = event.name, speaker(event)
        self._heard[key] += 1
        self._most_heard[event.name] = max(self._most_heard[event.name], self._heard[key])
        if self._heard[key] <= _REPEATS_KEPT:
            self.events.append(event)
