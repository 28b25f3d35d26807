"""Listens as an engine does: on an HTTP port, and on another that must be left alone.

It answers with the bytes of the file ANSWER, and notes each request and each connection to the other port in VISITS.
"""

import os
import select
import socket
import time
from contextlib import suppress
from pathlib import Path

if "SOCKET" in os.environ:
    http = socket.socket(fileno=int(os.environ["SOCKET"]))
    http.listen()
else:
    http = socket.create_server(("127.0.0.1", 0), reuse_port=True)
private = socket.create_server(("127.0.0.1", 0))
print(http.getsockname()[1], private.getsockname()[1], flush=True)

while True:
    [ready, *_], _, _ = select.select([http, private], [], [])
    with suppress(OSError), ready.accept()[0] as connection:
        visit = connection.recv(4096).decode().splitlines()[0] if ready is http else "the private port"
        with Path(os.environ["VISITS"]).open("a") as visits:
            print(visit, file=visits)
        answer = Path(os.environ["ANSWER"]).read_bytes()
        connection.sendall(answer)
        while answer.endswith(b"drip"):
            connection.sendall(b".")
            time.sleep(0.01)
