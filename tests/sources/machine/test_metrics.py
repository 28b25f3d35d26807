import math
import os
import select
import socket
from pathlib import Path

import psutil
import pytest

from gpumon.records import Metrics
from gpumon.sources.machine import metrics
from gpumon.sources.machine.metrics import MetricsWatch, fetch, parse_metrics
from gpumon.sources.machine.ports import Clues, find_listener
from tests.sources.machine.support import engine_script

HERE = Path(__file__).parent
OK = "HTTP/1.1 200 OK\r\n\r\n"


def page(name):
    return (HERE / "pages" / f"{name}.txt").read_text()


class Server:
    def __init__(self, cast, folder):
        self._answer, self._visits = folder / "answer", folder / "visits"
        self.answer(OK + page("vllm-0.32.0-preempting"))
        self._visits.touch()
        with socket.socket() as bound:  # bound here, so that the port is known for the command line
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            bound.bind(("127.0.0.1", 0))
            self.port = bound.getsockname()[1]
            env = {**os.environ, "ANSWER": self._answer, "VISITS": self._visits, "SOCKET": str(bound.fileno())}
            program = engine_script(folder, "vllm", (HERE / "server.py").read_text())
            child = cast.start(*program, "serve", "m", "--port", str(self.port), env=env, pass_fds=[bound.fileno()])
        child.stdout.readline()
        self.process = psutil.Process(child.pid)

    def answer(self, text):
        self._answer.write_bytes(text.encode())

    def visits(self):
        return self._visits.read_text().splitlines()


@pytest.fixture
def server(cast, tmp_path):
    return Server(cast, tmp_path)


class Stepped:
    """A MetricsWatch without its thread, on a clock that the test moves."""

    def __init__(self, monkeypatch, *engine):
        self.now = 0.0
        self.records = []
        self.watch = MetricsWatch(self.monotonic, self.records.append, lambda: engine)
        monkeypatch.setattr(metrics, "time", self)

    def monotonic(self):
        return self.now

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now += self.watch.step()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vllm-0.32.0-preempting", Metrics(0, 0.8095238095238095, 5, 0, 7, asleep=False, generated=1959)),
        ("sglang-1.0.1-retracting", Metrics(0, 0.88, 6, 0, 1, generated=8, throughput=61.6)),
        ("sglang-1.0.1-idle", Metrics(0, 0.0, 0, 0, 0, generated=80, throughput=0)),
    ],
)
def test_real_pages(name, expected):
    assert parse_metrics(0, page(name)) == expected


def test_replicas_add_up_and_ranks_do_not():
    text = """sglang:num_running_reqs{dp_rank="0",tp_rank="0"} 3
sglang:num_running_reqs{dp_rank="0",tp_rank="1"} 3
sglang:num_running_reqs{dp_rank="1",tp_rank="2"} 4
sglang:token_usage{dp_rank="0"} 0.2
sglang:token_usage{dp_rank="1"} 0.9"""
    assert parse_metrics(0, text) == Metrics(0, kv_usage=0.9, running=7)


def test_a_sleeping_engine():
    text = page("vllm-0.32.0-preempting").replace('"awake"} 1', '"awake"} 0').replace('_all"} 0', '_all"} 1')
    assert parse_metrics(0, text).asleep


@pytest.mark.parametrize("rest", [" NaN", " +Inf", " -1", " many", '{a="', "{", " ", " 1e300"])
def test_a_broken_line_is_no_figure(rest):
    assert parse_metrics(0, f"vllm:num_requests_running{rest}\n<html>") is None


def test_the_sampler_reads_metrics_at_the_command_lines_port_and_nowhere_else(server, watch, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        watch.start(server.process.pid)
        assert watch.latest(Metrics).preemptions == 7
        assert not select.select([proxy], [], [], 0)[0]
    assert set(server.visits()) == {"GET /metrics HTTP/1.1"}


def test_a_script_is_polled_only_at_the_port_that_it_logged(cast, server, tmp_path, monkeypatch):
    script = cast.python((HERE / "server.py").read_text(), env={k: tmp_path / k.lower() for k in ("ANSWER", "VISITS")})
    port = int(script.stdout.readline().split()[0])
    stepped = Stepped(monkeypatch, psutil.Process(script.pid))
    stepped.run(10)
    assert not server.visits()
    stepped.watch.clues = Clues(is_engine=True, serves_http=True)  # which of its two ports is not known
    stepped.run(10)
    assert not server.visits()
    stepped.watch.clues = Clues(port)
    stepped.run(30)
    assert len(stepped.records) == len(server.visits()) == 10


def test_throughput_is_the_rise_in_generated_tokens(server, monkeypatch):
    stepped = Stepped(monkeypatch, server.process)
    stepped.run(1)
    server.answer(OK + page("vllm-0.32.0-preempting").replace(" 1959.0", " 2259.0"))
    stepped.run(1)
    assert [(record.t, record.throughput) for record in stepped.records] == [(0, None), (3, 100)]


IDLE, BUSY, QUEUED, FULL = (0.0, 0, 0), (0.7, 5, 0), (0.6, 5, 2), (0.81, 5, 0)


def load_page(usage, running, waiting, preemptions=0):
    names = ("kv_cache_usage_perc", "num_requests_running", "num_requests_waiting", "num_preemptions_total")
    return OK + "".join(f"vllm:{n} {v}\n" for n, v in zip(names, (usage, running, waiting, preemptions), strict=True))


@pytest.mark.parametrize(
    ("load", "log", "polls"),
    [
        (IDLE, "silent", 2),
        (BUSY, "stats", 2),
        (FULL, "stats", 40),
        (QUEUED, "stats", 40),
        (BUSY, "silent", 40),
        (IDLE, None, 40),
    ],
)
def test_polls_are_rare_while_the_log_suffices(server, monkeypatch, load, log, polls):
    server.answer(load_page(*load))
    stepped = Stepped(monkeypatch, server.process)
    for second in range(0, 120, 12):
        stepped.watch.logged = {"stats": Metrics(second, *load), "silent": Metrics(-math.inf), None: None}[log]
        stepped.run(12)
    assert len(server.visits()) == polls


def test_a_stats_line_of_a_full_cache_brings_the_preemptions_at_once(server, monkeypatch):
    server.answer(load_page(*BUSY))
    stepped = Stepped(monkeypatch, server.process)
    stepped.watch.logged = Metrics(0, *BUSY)
    stepped.run(9)
    server.answer(load_page(*BUSY, preemptions=4))
    stepped.watch.logged = Metrics(9, *FULL)
    stepped.run(14)
    assert [(record.t, record.preemptions) for record in stepped.records] == [(0, 0), (9, 4), (12, 4)]


def test_a_strangers_port_is_not_polled(cast, server, monkeypatch):
    stepped = Stepped(monkeypatch, psutil.Process(cast.idle()))
    stepped.watch.clues = Clues(server.port)
    stepped.run(10)
    assert not server.visits()


def test_a_port_shared_with_a_stranger_is_not_the_engines(server):
    assert find_listener(server.port, [server.process.pid]).address == "127.0.0.1"
    with socket.create_server(("127.0.0.1", server.port), reuse_port=True):
        assert find_listener(server.port, [server.process.pid]) is None


def test_whoever_takes_the_port_after_the_engine_is_not_polled(server, monkeypatch):
    stepped = Stepped(monkeypatch, server.process)
    stepped.watch.clues = Clues(server.port)
    stepped.run(1)
    server.process.kill()
    server.process.wait()
    with socket.create_server(("127.0.0.1", server.port), reuse_port=True) as successor:
        stepped.run(10)
        assert len(stepped.records) == 1
        assert not select.select([successor], [], [], 0)[0]


def test_an_ipv6_listener():
    try:
        listening = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6")
    with listening:
        assert find_listener(listening.getsockname()[1], [os.getpid()]).address == "::1"


@pytest.mark.parametrize(
    ("answer", "most"),
    [
        ("HTTP/1.1 404 Not Found\r\n\r\n", 1),
        ("HTTP/1.1 307 Temporary Redirect\r\nLocation: /health\r\n\r\n", 1),
        ("HTTP/1.1 503 Service Unavailable\r\n\r\n", 5),
        (OK + "hello", 5),
        ("not HTTP", 5),
    ],
)
def test_polling_backs_off(server, monkeypatch, answer, most):
    server.answer(answer)
    stepped = Stepped(monkeypatch, server.process)
    stepped.run(100)
    assert 1 <= len(server.visits()) <= most
    assert set(server.visits()) == {"GET /metrics HTTP/1.1"}
    assert not stepped.records


@pytest.mark.parametrize(
    "answer",
    [OK + "drip", "HTTP/1.1 200 OK\r\nX: drip", OK + "x" * 2000, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ncut"],
    ids=["slow body", "slow header", "too large", "cut short"],
)
def test_an_answer_is_bounded_and_whole(server, monkeypatch, answer):
    monkeypatch.setattr(metrics, "TIME_LIMIT", 0.3)
    monkeypatch.setattr(metrics, "SIZE_LIMIT", 1000)
    server.answer(answer)
    assert fetch("127.0.0.1", server.port) == (None, "")
