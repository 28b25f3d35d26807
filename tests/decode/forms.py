"""The forms in which people bring a log. Each takes its lines and gives the file's bytes."""

import codecs
import csv
import gzip
import io
import json
import textwrap
from datetime import datetime, timedelta

WHOLE_WORDS = {"break_long_words": False, "break_on_hyphens": False}


def moment(index):
    return datetime(2025, 6, 26, 16, 27, 15) + timedelta(milliseconds=index)


def iso(index):
    return moment(index).isoformat(timespec="microseconds") + "Z"


def joined(lines, ending="\n"):
    return "".join(line + ending for line in lines).encode()


PREFIXES = {
    "compose": lambda i: "engine-1  | ",
    "compose in colour": lambda i: "\x1b[36mengine-1  |\x1b[0m ",
    "compose with times": lambda i: f"engine-1  | {iso(i)} ",
    "docker -t": lambda i: f"{iso(i)} ",
    "kubectl": lambda i: f"[pod/llm-7d9f-x2/engine] {iso(i)} ",
    "cri": lambda i: f"{iso(i)} stderr F ",
    "gke": lambda i: f"ERROR {iso(i)} [resource.labels.containerName: engine] ",
    "journalctl": lambda i: f"{moment(i):%b %d %H:%M:%S} gpu-3 python3.12[771]: ",
    "journalctl iso": lambda i: f"{moment(i):%Y-%m-%dT%H:%M:%S}+0200 gpu-3 serve.sh[771]: ",
    "slurm": lambda i: " 3: ",
    "buildkite": lambda i: f"[{moment(i):%Y-%m-%dT%H:%M:%S}Z] ",
    "buildkite raw": lambda i: f"\x1b_bk;t={1750955235000 + i}\x07",
    "actions": lambda i: f"{iso(i)[:-1]}0Z ",
    "gh run view": lambda i: f"test (3.12)\tRun the server\t{iso(i)[:-1]}0Z ",
    "jenkins": lambda i: f"[{moment(i):%H:%M:%S}] ",
    "quote": lambda i: "> ",
    "nested quote": lambda i: "> > ",
    "indented": lambda i: "    ",
    "stacked": lambda i: f"> {iso(i)} engine-1  | ",
}


def prefixed(prefix):
    return lambda lines: joined(prefix(i) + line for i, line in enumerate(lines))


def docker_json(lines):
    entries = ({"log": line + "\n", "stream": "stderr", "time": iso(i)} for i, line in enumerate(lines))
    return joined(json.dumps(entry, separators=(",", ":")) for entry in entries)


def journal_json(lines):
    stamps = (str(1750955235000000 + 1000 * i) for i in range(len(lines)))
    return joined(json.dumps({"__REALTIME_TIMESTAMP": t, "MESSAGE": m}) for t, m in zip(stamps, lines, strict=True))


def cloud_entries(lines):
    return [{"textPayload": line, "timestamp": iso(i), "severity": "ERROR"} for i, line in enumerate(lines)]


def cloud_csv(lines):
    file = io.StringIO()
    writer = csv.DictWriter(file, ["severity", "textPayload", "timestamp"])
    writer.writeheader()
    writer.writerows(cloud_entries(lines))
    return file.getvalue().encode()


def cloudwatch(lines):
    events = [{"timestamp": 1750955235000 + i, "message": line} for i, line in enumerate(lines)]
    return json.dumps({"events": events}, indent=4).encode()


def cri_in_pieces(lines):
    return joined(
        f"{iso(i)} stdout {'P' if at + 50 < len(line) else 'F'} {line[at : at + 50]}"
        for i, line in enumerate(lines)
        for at in range(0, len(line) or 1, 50)
    )


def docker_in_pieces(lines):
    return joined(
        json.dumps({"log": (line + "\n")[at : at + 50], "stream": "stdout", "time": iso(i)})
        for i, line in enumerate(lines)
        for at in range(0, len(line) + 1, 50)
    )


def terminal(lines, width=100):
    return joined(line[at : at + width].rstrip() for line in lines for at in range(0, len(line) or 1, width))


# Each line keeps its number.
SAME_LINES = {
    **{name: prefixed(prefix) for name, prefix in PREFIXES.items()},
    "crlf": lambda lines: joined(lines, "\r\n"),
    "crlf twice": lambda lines: joined(lines, "\r\r\n"),
    "only returns": lambda lines: joined(lines, "\r"),
    "curly quotes": lambda lines: joined(line.replace("'", "’").replace('"', "”") for line in lines),
    "bom": lambda lines: codecs.BOM_UTF8 + joined(lines),
    "utf-16": lambda lines: joined(lines, "\r\n").decode().encode("utf-16"),
    "utf-16 without a mark": lambda lines: joined(lines).decode().encode("utf-16-be"),
    "gzip": lambda lines: gzip.compress(joined(lines)),
    "no last break": lambda lines: joined(lines)[:-1],
    "zeros first": lambda lines: bytes(20_000) + joined(lines),
    "colour": lambda lines: joined(line.replace(" ", "\x1b[1;36m \x1b[0m") for line in lines),
    "pasted colour": lambda lines: joined(line.replace(" ", "^[[36m ^[[0m") + "^M" for line in lines),
    "colour without escapes": lambda lines: joined(line.replace(" ", "[1;36m [0;0m") for line in lines),
    "no-break spaces": lambda lines: joined(line.replace(" ", "\xa0") for line in lines),
    "docker json": docker_json,
    "journal json": journal_json,
    "cloud json lines": lambda lines: joined(map(json.dumps, cloud_entries(lines))),
}

OTHER_LINES = {
    "fenced": lambda lines: joined(["It fails like this:", "```text", *lines, "```", "Any ideas?"]),
    "stray bytes": lambda lines: b"\xff\x00\x80 caf\xe9\n" + joined(lines) + b"\xe2\x96",
    "newest first": lambda lines: joined(reversed([f"{iso(i)} {line}" for i, line in enumerate(lines)])),
    "cloud array": lambda lines: json.dumps(cloud_entries(lines)[::-1], indent=2).encode(),
    "cloud array on one line": lambda lines: json.dumps(cloud_entries(lines)[::-1]).encode(),
    "cloud csv": cloud_csv,
    "cloudwatch": cloudwatch,
    "cri in pieces": cri_in_pieces,
    "docker in pieces": docker_in_pieces,
    "terminal": terminal,
    "editor": lambda lines: joined(part for line in lines for part in textwrap.wrap(line, 72, **WHOLE_WORDS) or [""]),
}
