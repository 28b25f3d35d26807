"""An exporter over records that a test hands it."""

import socket
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

from gpumon.monitor import Monitor
from gpumon.report.prometheus import Exporter


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
        return response.read().decode()


@contextmanager
def exporting():
    port, source = free_port(), SimpleNamespace(now=0.0)
    monitor = Monitor(source)
    exporter = Exporter(str(port), monitor)
    monitor.sinks.append(exporter)

    def feed(records):
        source.now, source.poll = records[-1].t, lambda: records
        monitor.pump()

    try:
        yield SimpleNamespace(port=port, feed=feed, monitor=monitor, exporter=exporter)
    finally:
        exporter.close()
