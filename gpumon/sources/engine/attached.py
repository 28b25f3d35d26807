"""The source for an engine that was already running. It never signals it."""

from datetime import datetime

from gpumon.records import Line
from gpumon.sources.background import in_background
from gpumon.sources.engine.backlog import Backlog
from gpumon.sources.engine.live import Live, Steps
from gpumon.sources.engine.signals import Signals
from gpumon.sources.engine.target import Target
from gpumon.sources.machine.cgroup import ContainerOomCounter, OomCounter, container_of

_READS_PER_POLL = 16
_LAST_WORDS = 0.5  # workers, `tee` and `docker logs` still write after the top process has gone
_LAST_WORDS_AT_MOST = 5.0
_PACE = 0.2


class Attached(Live):
    def __init__(self, target: Target, signals: Signals) -> None:
        super().__init__(signals)
        self._target = target
        self._age = round(target.age, 3)
        self._backlog = Backlog(datetime.now(), self._age if target.process else None)
        self._heard_at = self.now
        self._ended = False

    def start(self) -> None:
        target = self._target
        pid = target.process.pid if target.process else None
        self._begin(-self._age if target.logs else 0.0, target.command, target.env, pid, attached=True)
        for lack in target.lacks:
            self.notice(lack)
        inside = target.container is not None
        self._published = target.container.published if target.container and pid else {}
        self._sampler.follow(pid, env=target.env, container_pid=pid if inside else None, containerized=inside)
        self._sampler.start()
        self._oom = OomCounter(pid) if pid else None
        self._container_kills = ContainerOomCounter() if pid and (inside or container_of(pid)) else None
        if pid and self._container_kills:
            self._container_kills.follow(pid, since_now=True)

    @property
    def closing(self) -> bool:
        return self._signals.stop_asked_at is not None

    @property
    def finished(self) -> bool:
        return self.closing or (not self._outbox and (self._ended or not (self._life or self._target.running())))

    def close(self) -> None:
        super().close()
        while self._target.logs:
            self._target.logs.pop().close()
        if self._target.container:
            self._target.container.close()

    def _read_log(self) -> None:
        for log in self._target.logs:
            for _ in range(_READS_PER_POLL):
                if not self._lines.hungry or (chunk := log.read()) is None:
                    break
                self._heard_at = self.now
                self._lines.feed(self.now if log.live else None, log.name, chunk)

    def _take_lines(self) -> list[Line]:
        return [self._backlog.date(line) for line in self._lines.take()]

    def _live(self) -> Steps:
        target = self._target
        while target.running():
            if self._container_kills:
                self._container_kills.look()
            yield from self._until(lambda: False, _PACE)
        ended, status, oom_kills = self.now, None, self._oom.since_start() if self._oom else None
        if self._container_kills:
            oom_kills = oom_kills or self._container_kills.at_the_end() or oom_kills
        yield from self._until(lambda: False, _LAST_WORDS)
        yield from self._until(lambda: self._lines.hungry)
        yield from self._until(lambda: self.now - self._heard_at > _LAST_WORDS, _LAST_WORDS_AT_MOST)
        if target.container:
            inspection = in_background(target.container.inspect)
            yield from self._until(inspection.done)
            if (found := inspection.result()) and not found.state.running:
                status, oom_kills = found.state.exit_code, oom_kills or int(found.state.oom_killed) or None
            else:
                waiting = in_background(target.container.exit_code)
                yield from self._until(waiting.done)
                status = waiting.result()
        while target.logs:
            target.logs.pop().close()
        self._lines.end(self.now)
        yield from self._end(ended, status, oom_kills)
        self._ended = True
