"""What Ray's memory monitor says when it ends a worker."""

import re
from collections import defaultdict
from collections.abc import Iterator

from gpumon.engines.trainers.job import Job
from gpumon.engines.trainers.marks import lines_around
from gpumon.run.run import Run
from gpumon.units import GIB, size_text

_LISTED_USER = re.compile(r"(?:^|\s|\\n)\d+(?:\s+|\\t)(\d+\.\d+)(?:\s+|\\t)(ray::\w+|[^\s,;\\]+)")
_LISTING_LINES = 14


def describe_ray_kill(run: Run, job: Job) -> Iterator[str]:
    kills = job.launch.named("ray_memory_kill")
    kill = next((each for each in kills if "used" in each.values), kills[0])
    used, total, threshold = (kill.values.get(name) for name in ("used", "total", "threshold"))
    figures = f": {size_text(used)} of {size_text(total)} was in use" if used and total else ""
    limit = f", and its limit is {threshold:.0%}" if threshold else ""
    yield f"Ray's memory monitor ended a worker because the host's memory was nearly full{figures}{limit}."
    yield "That is neither the GPU nor the kernel's OOM killer."
    users = _users("\n".join(lines_around(run, kill.line, 0, _LISTING_LINES)))
    if largest := sorted(users, key=lambda name: -sum(users[name]))[:2]:
        yield f"The largest users: {' and '.join(_user_text(name, users[name]) for name in largest)}."
    listed = sum(map(sum, users.values()))
    if used and 0 < listed < used / 2:
        yield f"Those listed hold only {size_text(listed)}; the rest is shared or pinned memory, or other jobs'."
    if any("host" in each.cures and job.value(each.key) for each in job.framework.remedies):
        yield "Offload is on: it moves state from the GPU to there, and most likely is what fills it."


def _users(text: str) -> dict[str, list[float]]:
    users = defaultdict(list)
    for size, name in _LISTED_USER.findall(text.partition("memory users")[2]):
        users[name.rpartition("/")[2]].append(float(size) * GIB)
    return users


def _user_text(name: str, sizes: list[float]) -> str:
    count = f" in {len(sizes)} processes" if len(sizes) > 1 else ""
    return f"{name} ({size_text(sum(sizes))}{count})"
