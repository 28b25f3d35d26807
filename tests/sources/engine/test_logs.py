import time
from datetime import datetime, timedelta, timezone

import pytest

from gpumon.records import Line
from gpumon.sources.engine.backlog import Backlog
from gpumon.sources.engine.lines import Lines
from gpumon.sources.engine.log_search import remedy_for
from gpumon.sources.engine.logs import FollowedFile


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log").write_bytes(b"start\n")
    return tmp_path / "log"


@pytest.fixture
def log(path):
    log = FollowedFile("", [path], path)
    assert not log.live and news(log) == b"start\n" and log.live
    yield log
    log.close()


def news(log):
    return b"".join(iter(log.read, None))


def test_after_a_rename_both_the_old_file_and_the_new_are_followed(path, log):
    with path.open("ab", buffering=0) as never_reopened:
        for number in range(5):
            path.rename(path.with_suffix(f".{number}"))
            never_reopened.write(b"old\n")
            path.write_bytes(b"new\n")
            assert news(log) == b"old\nnew\n"


@pytest.mark.parametrize("text", [b"a\n", b"longer than before\n"])
def test_a_truncated_file_is_read_from_its_start(path, log, text):
    path.write_bytes(text)
    assert news(log) == text


@pytest.mark.parametrize("looked_between", [False, True])
def test_the_hole_of_a_writer_without_append_is_skipped(path, log, looked_between):
    with path.open("r+b", buffering=0) as writer:
        writer.seek(0, 2)
        path.write_bytes(b"")
        if looked_between:
            assert news(log) == b""
        writer.write(b"after\n")
    assert news(log) == b"after\n"


def test_the_rest_of_a_line_torn_by_a_gap_is_dropped():
    lines = Lines()
    lines.feed(0, "stdout", b"whole\nhal")
    lines.gap(1)
    lines.feed(2, "stdout", b"unter2'}\nnext\n")
    assert [line.text for line in lines.take()] == ["whole", "hal", "next"]


@pytest.mark.parametrize("zone", [None, timezone.utc])
@pytest.mark.parametrize("now", ["2026-06-26T09:30:00+00:00", "2027-01-01T00:00:30+00:00"])
def test_missed_lines_are_dated_by_their_stamps_in_local_time_or_utc(now, zone, monkeypatch, request):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")
        time.tzset()
        now = datetime.fromisoformat(now)
        backlog = Backlog(now, age=100)
        stamps = ((now - timedelta(seconds=ago)).astimezone(zone) for ago in (85, 20))
        lines = [Line(None, 1, f"INFO {stamp:%m-%d %H:%M:%S} [core.py:1] text") for stamp in stamps]
    assert [backlog.date(line).t for line in lines] == [-85, -20]


@pytest.mark.parametrize(
    ("cgroup", "command"),
    [
        (f"0::/system.slice/docker-{'ab' * 32}.scope\n", f"docker logs -f {'ab' * 6} 2>&1 |"),
        (f"0::/user.slice/user@1000.service/libpod-{'cd' * 32}.scope\n", f"podman logs -f {'cd' * 6} 2>&1 |"),
        (f"0::/kubepods.slice/cri-containerd-{'ef' * 32}.scope\n", "kubectl logs -f POD |"),
        ("0::/system.slice/vllm.service\n", "journalctl -f -n all -o cat -u vllm.service |"),
        ("0::/user.slice/user@1000.service/app.slice/llm.service\n", "journalctl --user"),
        ("0::/user.slice/user-1000.slice/session-3.scope\n", "gpumon attach 42 --log FILE"),
    ],
)
def test_the_remedy_suits_whoever_collects_the_output(cgroup, command):
    assert command in remedy_for(42, cgroup)
