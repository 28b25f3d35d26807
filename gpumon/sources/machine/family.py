"""The processes that descend from the engine, remembered after their parents die."""

import os

import psutil

from gpumon.sources.machine.cgroup import container_of
from gpumon.sources.machine.host import read_proc
from gpumon.sources.machine.identity import Kin, find, kin_of


class Family:
    """Looks at a process once, when its pid first appears, so an update costs little on a crowded machine."""

    def __init__(self) -> None:
        self.members: dict[int, psutil.Process] = {}
        self._container: str | None = None
        self._lineage: set[int] = set()  # members' pids, and those of dead ones that still name a session or group
        self._seen: set[int] = set()
        self._newest_pid = ""

    def adopt(self, process: psutil.Process) -> None:
        """Takes in a process and, at the next update, all that descends from it."""
        if self.members.get(process.pid) != process:
            self.members[process.pid] = process
            self._lineage.add(process.pid)
            self._look_again()

    def adopt_container(self, container: str | None) -> None:
        if container != self._container:
            self._container = container
            self._look_again()

    def update(self) -> None:
        self._bury()
        newcomers = self._newcomers()
        outside = {process: kin for process in newcomers if (kin := kin_of(process))}
        joining = [process for process in outside if self._container and container_of(process.pid) == self._container]
        while joining := joining or [process for process, kin in outside.items() if self._descends(kin)]:
            for process in joining:
                self.members[process.pid] = process
                self._lineage.add(process.pid)
                del outside[process]
            joining = []
        self._forget_empty_lines()

    def _descends(self, kin: Kin) -> bool:
        return not self._lineage.isdisjoint((kin.parent, kin.session, kin.group))

    def _look_again(self) -> None:
        self._seen.clear()
        self._newest_pid = ""

    def _bury(self) -> None:
        for pid in list(self._lineage):
            now = find(pid)
            if now is None or now != self.members.get(pid):
                self.members.pop(pid, None)
                self._seen.discard(pid)
                if now is not None:  # the pid has gone to a stranger
                    self._lineage.discard(pid)

    def _newcomers(self) -> list[psutil.Process]:
        newest_pid = read_proc("", "loadavg").rpartition(" ")[2].strip()
        if newest_pid == self._newest_pid and newest_pid not in ("", "0"):  # some sandboxes always say 0
            return []
        self._newest_pid = newest_pid
        pids = set(psutil.pids())
        fresh, self._seen = pids - self._seen - self.members.keys() - {os.getpid()}, pids
        return [process for pid in fresh if (process := find(pid))]

    def _forget_empty_lines(self) -> None:
        if dead := self._lineage - self.members.keys():
            kins = filter(None, map(kin_of, self.members.values()))
            self._lineage -= dead - {leader for kin in kins for leader in (kin.session, kin.group)}
