import psutil
import pytest

from gpumon.sources.machine import cgroup
from gpumon.sources.machine.cgroup import ContainerOomCounter, OomCounter, container_of

ID = "3f" * 32
PID = 42


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file of a mock /proc or /sys/fs/cgroup."""
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path / "proc"))
    monkeypatch.setattr(cgroup, "MOUNT", tmp_path / "cgroup")

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "container"),
    [
        (f"0::/system.slice/docker-{ID}.scope", ID),
        (f"4:memory:/docker/{ID}\n0::/", ID),
        (f"0::/user.slice/libpod-{ID}.scope/container", ID),
        (f"0::/kubepods.slice/kubepods-pod1.slice/cri-containerd-{ID}.scope", ID),
        (f"0::/machine.slice/libpod-conmon-{ID}.scope", None),
        ("0::/user.slice/user-1000.slice/session-3.scope", None),
    ],
)
def test_the_container_in_a_cgroup_path(write, text, container):
    write(f"proc/{PID}/cgroup", text)
    assert container_of(PID) == container


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/a/b", "a/b/memory.events"),
        ("0::/a/leaf-without-the-controller", "a/memory.events"),
        ("4:cpu,memory:/a\n0::/", "memory/a/memory.oom_control"),
        (f"4:memory:/docker/{ID}", "memory/memory.oom_control"),
    ],
)
def test_only_new_kills_count(write, groups, file):
    write(f"proc/{PID}/cgroup", groups)
    write(f"cgroup/{file}", "oom_kill_disable 0\noom 9\noom_kill 3\n")
    counter = OomCounter(PID)
    assert counter.since_start() == 0
    write(f"cgroup/{file}", "oom_kill_disable 0\noom 9\noom_kill 5\n")
    assert counter.since_start() == 2


def test_a_removed_group_gives_what_was_seen_or_else_unknown(write):
    write(f"proc/{PID}/cgroup", "0::/a")
    write("cgroup/a/memory.events", "oom_kill 0")
    read, unread = OomCounter(PID), OomCounter(PID)
    file = write("cgroup/a/memory.events", "oom_kill 1")
    read.since_start()
    file.unlink()
    assert (read.since_start(), unread.since_start()) == (1, None)


@pytest.mark.parametrize("groups", ["", "0::/../sibling"])
def test_a_group_out_of_reach_is_unknown(write, groups):
    write(f"proc/{PID}/cgroup", groups)
    write("cgroup/memory.events", "oom_kill 0")
    assert OomCounter(PID).since_start() is None


@pytest.mark.parametrize(("group_outlives_it", "kills"), [(False, 1), (True, None)], ids=["ours", "a-neighbours"])
def test_a_kill_on_the_machine_is_the_containers_only_if_its_group_went_with_it(write, group_outlives_it, kills):
    write(f"proc/{PID}/cgroup", f"0::/libpod-{ID}.scope")
    write("proc/vmstat", "oom_kill 7\n")
    group, counter = write(f"cgroup/libpod-{ID}.scope/memory.events", "oom_kill 0\n"), ContainerOomCounter()
    counter.follow(PID)
    write("proc/vmstat", "oom_kill 8\n")
    if group_outlives_it:
        counter.look()
    group.unlink()
    assert counter.at_the_end() == kills
