"""Decides whose a process is. "other" is an accusation, so any doubt gives "unknown"."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

import psutil
from msgspec import Struct

from gpumon.records import Role
from gpumon.sources.machine.cgroup import container_of
from gpumon.sources.machine.engines import command_of, top_above
from gpumon.sources.machine.host import read_proc
from gpumon.sources.machine.identity import (
    Kin,
    engine_of_title,
    environment_of,
    find,
    has_worker_title,
    inner_pid,
    is_ray_title,
    kin_of,
)

# Programs that hand the work to a daemon or another machine, so that it runs outside their tree.
_DELEGATORS = {"docker", "docker-compose", "podman", "nerdctl", "ctr", "kubectl", "srun", "ssh", "systemd-run"}


class Family:
    """The processes that descend from the engine, remembered after their parents die.

    It looks at a process once, when its pid first appears, so an update costs little on a crowded machine.
    """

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


class Target(Struct, frozen=True):
    """The engine to follow."""

    top: psutil.Process | None = None  # for a container that gpumon launched, its client
    container_top: psutil.Process | None = None
    containerized: bool = False
    launched: bool = False  # by gpumon, which then inherits its orphans


class Ownership:
    def __init__(self) -> None:
        self.family = Family()
        self._target = Target()
        self._began = 0.0
        self._relatives: set[psutil.Process] = set()
        self._group: int | None = None
        self._container: str | None = None
        self._logged: frozenset[int] = frozenset()
        self._delegated = False

    def update(self, target: Target, logged: frozenset[int], on_gpu: Collection[psutil.Process]) -> None:
        if target != self._target:
            self._follow(target)
        if target == Target() and not logged:
            return
        self.family.update()
        for process in on_gpu if target.launched else ():
            if process.pid not in self.family.members and self._is_younger(process) and _descends_from_us(process):
                self.family.adopt(process)
        new, self._logged = logged - self._logged, logged
        if logged:
            self._adopt_logged(new, set(on_gpu))

    def note_member(self, name: str) -> None:
        """Learns from a member's name whether the engine may run outside the family."""
        self._delegated |= name in _DELEGATORS

    def role(self, process: psutil.Process, name: str) -> Role:
        if self.family.members.get(process.pid) == process:
            return "engine"
        return "unknown" if self._may_be_the_users(process, name) else "other"

    def _follow(self, target: Target) -> None:
        """Members from before stay members, so that what an earlier launch left behind is still named as such."""
        self._target, self._delegated = target, False
        tops = [top for top in (target.top, target.container_top) if top]
        for top in tops:
            self.family.adopt(top)
        self._relatives, self._group, self._container = set(), None, None
        if not tops:
            return
        self._container = container_of(tops[-1].pid)
        if self._container == container_of(os.getpid()):
            self._container = None  # sharing it tells nothing
        self.family.adopt_container(self._container if target.container_top else None)
        self._group = kin.group if (kin := kin_of(tops[0])) else None
        with suppress(psutil.Error):
            self._began = min(top.create_time() for top in tops)
            self._relatives = set(tops[0].parents())

    def _adopt_logged(self, new: frozenset[int], candidates: set[psutil.Process]) -> None:
        """A logged pid may be from another container or node, so a match needs more to go on, and must be alone."""
        unclaimed = self._logged - set(map(inner_pid, self.family.members.values()))
        if unclaimed & new:  # a process has its title by the time it logs, so one search is enough
            candidates.update(filter(has_worker_title, filter(None, map(find, psutil.pids()))))
        matches: dict[int, list[psutil.Process]] = {}
        for process in candidates if unclaimed else ():
            if (pid := inner_pid(process)) in unclaimed:
                matches.setdefault(pid, []).append(process)
        for processes in matches.values():
            plausible = [process for process in processes if self._could_have_logged(process)]
            if len(plausible) == 1:
                self.family.adopt(plausible[0])

    def _could_have_logged(self, process: psutil.Process) -> bool:
        if self._in_another_container(process):
            return False
        if self._is_younger(process):
            return True
        # Ray starts its workers ahead of need. Small pids recur in every container, so only a true pid will do.
        is_true_pid = process.pid in self._logged and not self._target.containerized
        return is_true_pid and (has_worker_title(process) or _same_user(process, self._target.top))

    def _may_be_the_users(self, process: psutil.Process, name: str) -> bool:
        target = self._target
        if not (target.top or target.container_top) or process in self._relatives or is_ray_title(name):
            return True
        if self._container and container_of(process.pid) == self._container:
            return True
        if self._in_another_container(process):
            return False
        if inner_pid(process) in self._logged:
            return True
        if engine_of_title(name) and self._is_a_second_engine(process):
            return False
        out_of_sight = (self._delegated or target.containerized) and not self._container
        if self._is_younger(process) and (out_of_sight or engine_of_title(name)):
            return True
        return self._is_from_the_same_job(process, name)

    def _is_a_second_engine(self, process: psutil.Process) -> bool:
        """It has an engine's command line above it, and the family has another."""
        top, members = top_above(process), self.family.members
        return bool(top and top.pid not in members and command_of(top) and any(map(command_of, members.values())))

    def _is_from_the_same_job(self, process: psutil.Process, name: str) -> bool:
        """A worker that lost its parent, or a trainer that the engine's own script or Slurm job started."""
        kin = kin_of(process)
        same_group = kin is not None and kin.group == self._group
        if same_group and engine_of_title(name):
            return True
        env = environment_of(process)
        job = env.get("SLURM_JOB_ID")
        if job and self._target.top and job == environment_of(self._target.top).get("SLURM_JOB_ID"):
            return True
        return "LOCAL_RANK" in env and _same_user(process, self._target.top)  # set by torchrun and its like

    def _in_another_container(self, process: psutil.Process) -> bool:
        container = container_of(process.pid)
        return bool(self._container and container and container != self._container)

    def _is_younger(self, process: psutil.Process) -> bool:
        try:
            return process.create_time() >= self._began
        except psutil.Error:
            return True


@lru_cache(maxsize=1024)
def _descends_from_us(process: psutil.Process) -> bool:
    try:
        return any(parent.pid == os.getpid() for parent in process.parents())
    except psutil.Error:
        return False


def _same_user(process: psutil.Process, top: psutil.Process | None) -> bool:
    try:
        return process.uids().real == (top.uids().real if top and top.is_running() else os.getuid())
    except psutil.Error:
        return False
