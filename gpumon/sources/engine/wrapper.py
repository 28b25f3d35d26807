"""The source that launches the user's command, follows it, and stops or relaunches it when asked."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpumon.command.command import Command
from gpumon.decode.text import plain
from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.records import Record, Setup, Signal, Started
from gpumon.schema import Fix
from gpumon.sources.background import in_background
from gpumon.sources.children import Children
from gpumon.sources.engine.container import ContainerProcess, can_follow
from gpumon.sources.engine.live import Live, Steps
from gpumon.sources.engine.output import Output
from gpumon.sources.engine.process import EngineProcess
from gpumon.sources.engine.release import Release
from gpumon.sources.engine.signals import STOPPING, Signals
from gpumon.sources.engine.stopping import STOP_TIMEOUT, Stopping
from gpumon.sources.machine.cgroup import ContainerOomCounter
from gpumon.sources.secrets import learn_secrets

if TYPE_CHECKING:
    from gpumon.sources.engine.trial import Trial
    from gpumon.sources.flag_file import FlagFile

_FIRST_SAMPLE_WAIT = 0.5  # to learn what was in use before; a slow driver does not hold the engine up longer
_LINGER = 5.0  # vLLM's workers follow their failed parent within this time
_HOLDERS_WAIT = 60.0
_MEMORY_WAIT = 10.0
_BACKLOG_WAIT = 3.0
_LOG_WAIT = 3.0


class Wrapper(Live):
    def __init__(
        self, argv: Sequence[str], signals: Signals, *, passing: bool, stop_timeout: float = STOP_TIMEOUT
    ) -> None:
        """With `passing`, the engine has gpumon's stdin, and its output goes on to gpumon's stdout and stderr."""
        super().__init__(signals)
        self.command = parse_command(argv)
        self.launches = 0
        self.closing = False
        self._passing, self._stop_timeout = passing, stop_timeout
        self._children = Children()
        self._release = Release()
        self._stopping: Stopping | None = None
        self._next: Command | None = None
        self._ended = self._launching = False
        self.file: FlagFile | None = None
        self.trial: Trial | None = None

    def use_file(self, file: "FlagFile", *, may_write: bool = False) -> None:
        """The file holds the engine's flags. A relaunch goes through a copy of it, unless the command can say them."""
        from gpumon.sources.engine.trial import Trial

        self.file = file
        self.trial = None if self.command.engine else Trial(file, self.command.argv, may_write=may_write)
        file.learn_secrets(self._secrets)

    def close(self) -> None:
        super().close()
        if self.trial:
            self.trial.close()

    @property
    def relaunching(self) -> bool:
        return self._next is not None or any(isinstance(record, Started) for record in self._outbox)

    @property
    def engine_command(self) -> Command:
        return self.trial.command if self.trial else self.command

    def command_after(self, fix: Fix) -> Command:
        """The engine's command with this fix. Raises `InputError`, with the reason, if gpumon cannot launch that."""
        if fix.neighbour or any(change.kind == "action" for change in fix.changes):
            raise InputError("it takes more than this engine's flags")
        if self.trial:
            return self.trial.after(fix.changes)
        if not self.command.can_make(fix.changes):
            raise InputError("the flags are out of reach in this command; name the file that holds them with -f")
        return self.command.edited(fix.changes)

    def start(self) -> None:
        self._sampler.start()
        self._children.adopt_orphans()
        learn_secrets(self._secrets, self.command, os.environ)
        self.output = Output(self._children, self._began, self.notice, self._secrets.values, passing=self._passing)
        self._sampler.wait_for_first_sample(_FIRST_SAMPLE_WAIT)
        try:
            self._adopt(self.now, self._launch(self.command))
        except InputError:
            self.output.release()
            raise

    @property
    def finished(self) -> bool:
        if self._outbox or self._launching or (self._stopping and not self._stopping.over):
            return False
        return self._ended and self._next is None if self._life else self._engine.status is not None

    @property
    def exit_status(self) -> int | None:
        """As a shell gives it."""
        status = self._engine.status
        return 128 - status if status and status < 0 else status

    @property
    def handle(self) -> str:
        """What `gpumon attach` takes."""
        return self._engine.handle

    def say(self, text: str) -> None:
        self.output.say(plain(text))

    def drop_screen(self) -> None:
        self.output.pass_through()

    def remains(self) -> list[str]:
        self._children.reap()
        return self._engine.remains()

    def stop(self, number: signal.Signals = signal.SIGTERM) -> None:
        self.stop_asked, self._next = True, None
        if self._stopping and not self._stopping.over:
            self._stopping.hurry()
        else:
            self._stopping = Stopping(self._engine, number, self._stop_timeout)

    def wind_down(self) -> None:
        """Stops what is left of this launch, without counting as the user's wish to stop."""
        self._stopping = self._stopping or Stopping(self._engine, signal.SIGTERM, self._stop_timeout)

    def leave(self) -> Path:
        """The path is /dev/null if no log can be kept."""
        self.output.release()
        deadline = time.monotonic() + _LOG_WAIT
        while not self.output.delivered() and not self.output.log and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.output.log or Path(os.devnull)

    def can_relaunch(self, fix: Fix) -> bool:
        idle = self._next is None and not self.closing and self._life is not None
        try:
            return idle and self.command_after(fix).argv != self.engine_command.argv
        except InputError:
            return False

    def relaunch(self, fix: Fix) -> None:
        try:
            command = parse_command(self.trial.prepare(fix.changes)) if self.trial else self.command_after(fix)
        except InputError as error:
            self.notice(str(error))
            return
        if self.file and not self.trial:
            self.file.tried += fix.changes
        self.stop_asked, self._next = False, command
        self.wind_down()

    def _launch(self, command: Command) -> EngineProcess:
        self._container_kills = ContainerOomCounter() if self.engine_command.container else None
        idle = self.output.idle_terminal if command.container else subprocess.DEVNULL
        streams = None if self._passing else idle, self.output.stdout, self.output.stderr
        if command.container and can_follow(command):
            return ContainerProcess(command, command.container, self._children, streams, self.notice)
        return EngineProcess(command, self._children, streams, self.notice)

    def _adopt(self, t: float, engine: EngineProcess) -> None:
        self._engine, self.command = engine, engine.command
        self._stopping, self._ended = None, False
        self.launches += 1
        self._release.begin_launch()
        self._begin(t, self.engine_command, self._engine_env(), engine.pid)
        self._follow()

    def _follow(self) -> None:
        engine = self._engine
        env, self._published = self._engine_env(), engine.published
        containerized = self.engine_command.container is not None
        self._sampler.follow(
            engine.pid, env=env, container_pid=engine.container_pid, containerized=containerized, launched=True
        )

    def _engine_env(self) -> dict[str, str]:
        command = self.engine_command
        env = command.env if command.container else {**self._engine.env, **command.env}
        if command.container and command.container.gpus:  # the runtime passes them on by this variable
            return {**env, "NVIDIA_VISIBLE_DEVICES": ",".join(command.container.gpus)}
        return env

    def _read_log(self) -> None:
        if not self._launching:  # its lines must not come before its Started record
            self.output.read_into(self._lines)

    def _take_sample(self, sample: Record) -> None:
        super()._take_sample(sample)
        self._release.feed(sample)

    def _take_setup(self, setup: Setup) -> None:
        super()._take_setup(setup)
        if setup.config_flags and not self.trial:
            self.command = parse_command(self.command.argv, setup.config_flags)

    def _obey(self) -> None:
        self._children.reap()
        if self._launching:
            return
        for number in self._signals.take():
            if number in STOPPING:
                self.closing = True
                self.stop(number)
            else:
                self._engine.pass_on(number)
        running = self._engine.status is None
        # Clearing away what a failure left behind does not make that failure a deliberate stop.
        if self._stopping and (sent := self._stopping.step(self.now)) and running:
            self._outbox.append(Signal(self.now, sent.name))

    def _live(self) -> Steps:
        while True:
            yield from self._see_out()
            self._ended = True
            while self._ended:
                yield from self._until(lambda: self._next)
                yield from self._start_next()

    def _see_out(self) -> Steps:
        engine, counter = self._engine, self._container_kills

        def gone() -> bool:
            if counter:
                counter.look()
            return engine.status is not None or bool(self._stopping and self._stopping.over)

        yield from self._until(lambda: gone() or engine.container_pid)
        if engine.container_pid:
            self._follow()
            if counter:
                counter.follow(engine.container_pid)
        yield from self._until(gone)
        ended, oom_kills = self.now, engine.oom_kills()
        if counter:  # through a script or compose, the engine's own count is only the client's
            may_be_killed = engine.status != 0 or self.trial is not None
            oom_kills = oom_kills or (counter.at_the_end() if may_be_killed else None)
        yield from self._until(lambda: self._stopping or not engine.remains(), _LINGER)
        yield from self._until(lambda: not self._stopping or self._stopping.over)
        self.output.mark()
        yield from self._until(lambda: self.output.reached_mark or self.stop_asked)
        yield from self._until(lambda: self.output.reached_mark, _BACKLOG_WAIT)
        if not self.output.reached_mark:
            self.notice("the diagnosis misses the last lines: gpumon was stopped before it had read them all")
            self.output.skip_to_mark()
            yield from self._until(lambda: self.output.reached_mark, _BACKLOG_WAIT)
        yield from self._end(ended, engine.status, oom_kills)

    def _start_next(self) -> Steps:
        """A stop cancels it at any point."""
        yield from self._until(lambda: not self._stopping or self._stopping.over)
        cleared = in_background(self._engine.clear_away)
        self._sampler.sample_now()
        yield from self._until(
            lambda: not self._next or (cleared.done() and not self._release.holders()), _HOLDERS_WAIT
        )
        yield from self._until(lambda: not self._next or self._release.memory_is_back(), _MEMORY_WAIT)
        command, t = self._next, self.now
        if command is None:
            return
        if held := self.remains() or [f"pid {pid}" for pid in self._release.holders()]:
            self.notice(f"not launching again: the last launch has left {', '.join(held)}")
            self._next = None
            return
        self.output.resume()
        self._launching, launching = True, in_background(lambda: self._launch(command))
        yield from self._until(launching.done)
        cancelled, self._next, self._launching = self._next is None, None, False
        try:
            self._adopt(t, launching.result())
        except InputError as error:
            self.notice(str(error))
        if cancelled:
            self.wind_down()
