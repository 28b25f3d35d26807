"""What watching a running engine takes, whether gpumon launched it or attached to it."""

import math
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.decode.redact import allowed_env, redact_line
from gpumon.decode.secrets import Secrets
from gpumon.decode.text import plain
from gpumon.records import Exit, Host, Line, Metrics, Notice, Processes, Record, Setup, Started
from gpumon.run.launch import Launch
from gpumon.sources.background import in_background
from gpumon.sources.console import write_text
from gpumon.sources.engine.lines import Lines
from gpumon.sources.engine.signals import Signals
from gpumon.sources.machine.ports import Clues
from gpumon.sources.machine.sampler import Sampler
from gpumon.sources.model_files import local_setup
from gpumon.sources.printable import bug_text, printable
from gpumon.sources.secrets import learn_secrets

Steps = Generator[None, None, None]  # a procedure that yields whenever it has to wait for the next poll

_LAST_SAMPLE_WAIT = 1.0  # the driver may hang
_SETUP_WAIT = 3.0  # and so may the disk that the model is on
_LONGEST_START = 1800.0
_LONGEST_SILENT_START = 120.0  # after which a command that has shown no engine is taken to be something else


class Live:
    def __init__(self, signals: Signals) -> None:
        self.stop_asked = False
        self._signals = signals
        self._began = time.monotonic()
        self._sampler = Sampler(lambda: self.now)
        self._lines = Lines()
        self._secrets = Secrets()
        self._outbox: list[Record] = []
        self._noticed: set[str] = set()
        self._life: Steps | None = self._live()
        self._engine_listed = self._sampled = False
        self._logged_at = 0.0
        self._setups: list[Future[Setup]] = []
        self._nameless: Command | None = None  # the launch's command, for as long as its model is unknown
        self._published: Mapping[int, tuple[str, int]] = {}
        self._logged_pids: set[int] = set()

    @property
    def now(self) -> float:
        return round(time.monotonic() - self._began, 3)

    @property
    def hung_up(self) -> bool:
        return self._signals.hung_up

    @property
    def deserted(self) -> bool:
        """The terminal has gone, and there is no stop to see through first."""
        return self.hung_up and not self.stop_asked and self._signals.stop_asked_at is None

    def poll(self) -> list[Record]:
        with self._surviving("some of the log was skipped"):
            self._read_log()
            if lines := self._take_lines():
                self._outbox += map(self._without_secrets, lines)
                self._logged_at = lines[-1].t or 0.0
        self._obey()
        with self._surviving("samples were skipped"):
            for sample in self._sampler.poll():
                self._take_sample(sample)
        with self._surviving("the model's files were not read"):
            while self._setups and self._setups[0].done():
                self._take_setup(self._setups.pop(0).result())
        with self._surviving("the engine is watched less closely"):
            life, self._life = self._life, None
            if life and next(life, True) is None:
                self._life = life
        records, self._outbox = self._outbox, []
        return records

    def close(self) -> None:
        self._sampler.close()

    def notice(self, text: str) -> None:
        """Each text is said once."""
        if text not in self._noticed:
            self._noticed.add(text)
            self._outbox.append(Notice(self.now, self._secrets.hide(redact_line(plain(text)))))

    def say(self, text: str) -> None:
        """Writes a line to stderr now."""
        with suppress(OSError):
            write_text(f"{plain(text)}\n", sys.stderr)

    def drop_screen(self) -> None:
        """The screen has failed, and the plain loop takes over."""

    def leave_metrics_alone(self) -> None:
        self._sampler.leave_metrics_alone()

    def unpolled_notices(self) -> list[str]:
        return [record.text for record in self._outbox if isinstance(record, Notice)]

    def learn(self, launch: Launch) -> None:
        """Takes in what the log has told: the engine's processes, its port, its load and its model."""
        if not launch.logged_pids <= self._logged_pids:
            self._logged_pids |= launch.logged_pids
            self._sampler.add_logged_pids(launch.logged_pids)
        is_engine = bool(launch.engine or (launch.start and launch.start.attached))
        serves_http = is_engine and launch.saw("http_ready", "ready")
        self._sampler.set_port_clues(Clues(launch.port, is_engine, serves_http, self._published))
        self._sampler.set_logged_load(_logged_load(launch))
        self._sampler.set_starting(_is_starting(launch, self.now))
        if self._nameless and launch.model:
            self._setups.append(in_background(partial(local_setup, self.now, self._nameless, launch.model)))
            self._nameless = None

    def _live(self) -> Steps:
        raise NotImplementedError

    def _read_log(self) -> None:
        raise NotImplementedError

    def _take_lines(self) -> list[Line]:
        return self._lines.take()

    def _without_secrets(self, line: Line) -> Line:
        text = self._secrets.hide(line.text)
        return line if text == line.text else replace(line, text=text)

    def _obey(self) -> None:
        """Acts on the signals that gpumon received."""

    def _take_sample(self, sample: Record) -> None:
        self._outbox.append(sample)
        self._sampled |= isinstance(sample, Host)  # the first one follows the GPUs' first
        if isinstance(sample, Processes):
            self._engine_listed = any(row.role == "engine" for row in sample.rows)

    def _take_setup(self, setup: Setup) -> None:
        self._outbox.append(setup)

    def _begin(
        self, t: float, command: Command, env: Mapping[str, str], pid: int | None, *, attached: bool = False
    ) -> None:
        learn_secrets(self._secrets, command, env)
        self._outbox.append(Started(t, printable(command.argv), allowed_env(env), pid, attached))
        self._setups = [in_background(partial(local_setup, self.now, command))]
        self._nameless = None if command.model else command
        self._published, self._logged_pids = {}, set()

    def _end(self, t: float, status: int | None, oom_kills: int | None) -> Steps:
        """Exit is the launch's last record, so a process that is listed by then was really left behind."""
        self._sampler.sample_now()
        yield from self._until(lambda: not self._lines)
        if self._nameless:
            yield  # the last lines may have named the model
        yield from self._until(lambda: not self._setups, _SETUP_WAIT)
        yield from self._until(
            lambda: self._sampled and not self._engine_listed and self._sampler.caught_up, _LAST_SAMPLE_WAIT
        )
        yield  # the next poll takes what was sent meanwhile
        self._outbox.append(Exit(max(t, self._logged_at), status, oom_kills))

    def _until(self, condition: Callable[[], object], timeout: float = math.inf) -> Steps:
        deadline = self.now + timeout
        while not condition() and self.now < deadline:
            yield

    @contextmanager
    def _surviving(self, loss: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.notice(f"{loss}, because of {bug_text(error)}")


def _logged_load(launch: Launch) -> Metrics | None:
    """An engine that has logged no load has had no request."""
    if stats := launch.latest("stats"):
        values = stats.values
        return Metrics(stats.t or 0.0, values.get("kv_usage"), values.get("running"), values.get("waiting"))
    return Metrics(-math.inf) if launch.engine else None


def _is_starting(launch: Launch, now: float) -> bool:
    if launch.start is None or launch.ready or launch.exit or (launch.start.attached and not launch.engine):
        return False
    return now - launch.start.t < (_LONGEST_START if launch.engine else _LONGEST_SILENT_START)
