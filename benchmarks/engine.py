"""A scripted engine with eight workers and a /metrics page. Usage: python -m benchmarks.engine FOLDER RATE LINES

It lists its workers in FOLDER/workers, logs its lines once FOLDER/go exists, and then makes FOLDER/done.
"""

import atexit
import shutil
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

from benchmarks.logs import healthy_start, serving_line
from benchmarks.rig import GPUS, ROOT, wait_for

_PAGE = ROOT / "tests/sources/machine/pages/vllm-0.32.0-preempting.txt"


class _Metrics(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(_PAGE.read_bytes())


def main(folder: Path, rate: int, lines: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    titles = (f"VLLM::Worker_TP{rank}" for rank in range(GPUS))
    workers = [subprocess.Popen([title, "3600"], executable=shutil.which("sleep")) for title in titles]
    for worker in workers:
        atexit.register(worker.kill)
    server = HTTPServer(("127.0.0.1", 0), _Metrics)
    Thread(target=server.serve_forever, daemon=True).start()
    print(*healthy_start(server.server_port), sep="\n", flush=True)
    (folder / "workers.tmp").write_text(" ".join(str(worker.pid) for worker in workers))
    (folder / "workers.tmp").rename(folder / "workers")

    wait_for((folder / "go").exists, "the benchmark to begin")
    began, batch = time.monotonic(), max(1, rate // 200)
    for first in range(0, lines, batch):
        time.sleep(max(0.0, began + first / rate - time.monotonic()))
        numbers = range(first, min(first + batch, lines))
        sys.stdout.write("".join(serving_line(number, number / rate) + "\n" for number in numbers))
        sys.stdout.flush()
    (folder / "done").touch()
    signal.pause()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
