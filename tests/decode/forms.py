"""The forms in which people bring a log. Each takes its lines and gives the file's bytes."""

import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import textwrap
import zipfile
from datetime import datetime, timedelta
from xml.sax.saxutils import escape

import yaml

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
    "quote bar": lambda i: "▎ ",
    "indented": lambda i: "    ",
    "stacked": lambda i: f"> {iso(i)} engine-1  | ",
}


# No pattern in gpumon knows these.
UNKNOWN_PREFIXES = {
    "logcli": lambda i: f"{iso(i)} " + ("{}", '{level="info", stream="stderr"}')[i % 2].ljust(32),
    "gitlab": lambda i: f"{iso(i)} 01{'OE'[i % 2]} ",
    "stern": lambda i: "llm-7d9f8b-x2kq server ",
    "aws logs tail": lambda i: f"{iso(i)[:-1]}+00:00 ecs/llm/0a1b2c3d4e ",
    "fly": lambda i: f"{iso(i)} app[e2865] iad [{('info', 'error')[i % 2]}]",
    "mpirun": lambda i: f"[1,0]<std{('out', 'err')[i % 2]}>:",
    "pdsh": lambda i: "node01: ",
    "cat -n": lambda i: f"{i + 1:6}\t",
    "grep -n": lambda i: f"{i + 1}:",
    "airflow": lambda i: f"[{iso(i)}] {{pod_manager.py:418}} INFO - [base] ",
    "a logger": lambda i: f"{moment(i):%Y-%m-%d %H:%M:%S},123 {('INFO', 'ERROR')[i % 2]} ",
    "a harness around compose": lambda i: f"[{moment(i):%Y-%m-%d %H:%M:%S}] [ssh] llm_0  | ",
    "an id for each line": lambda i: f"{i * 2654435761 % 16**8:08x} ",
    "supervisord": lambda i: f"{moment(i):%Y-%m-%d %H:%M:%S},123 DEBG 'llm' std{('out', 'err')[i % 2]} output: ",
    "a field that comes and goes": lambda i: f"[{moment(i):%H:%M:%S}]{' W'[i % 2]}:\t [Step 2/3] ",
    "grep with context": lambda i: f"/var/log/llm/current{':-'[i % 2]}{i + 1}{':-'[i % 2]}",
    "line and column": lambda i: f"engine.log:{i + 1}:1:",
    "a percentage": lambda i: f"gpu {i * 7 % 100}% ~ ",
    "seconds since 1970": lambda i: f"{1750955235 + i / 1000:.3f} ",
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


def table(lines, delimiter=",", above=()):
    file = io.StringIO()
    rows = [(f"{moment(i):%d/%m/%Y, %I:%M:%S.%f %p}", line, "Container output") for i, line in enumerate(lines)]
    csv.writer(file, delimiter=delimiter).writerows([*above, *rows])
    return file.getvalue().encode()


def notebook(lines):
    printed = {"output_type": "stream", "text": [line + "\n" for line in lines[:-2]]}
    cell = {
        "source": ["# CUDA out of memory?"],
        "outputs": [printed, {"output_type": "error", "traceback": lines[-2:]}],
    }
    return json.dumps({"cells": [cell]}, indent=1).encode()


def loki(lines):
    """Each stream apart, newest first."""
    rows = [[str(1750955235_000_000_000 + i * 10**6), line] for i, line in enumerate(lines)]
    streams = [{"stream": {"stream": name}, "values": rows[at::2][::-1]} for at, name in enumerate(("out", "err"))]
    return json.dumps({"data": {"result": streams}}).encode()


def query_results(lines):
    fields = ([("@timestamp", iso(i)), ("@message", line), ("@ptr", "Cm8K")] for i, line in enumerate(lines))
    rows = [[{"field": name, "value": value} for name, value in row] for row in fields]
    return json.dumps({"results": rows[::-1]}, indent=4).encode()


def nested(lines):
    return [{"message": "a line", "a": {"seen": iso(i), "b": {"out": line}}} for i, line in enumerate(lines)]


def gcloud(lines):
    return yaml.safe_dump_all(
        ({"labels": {"ids": [1, {"a": 2}]}} | entry for entry in cloud_entries(lines)[::-1]), explicit_start=True
    ).encode()


def journal_export(lines):
    """Every other message as if it held a control character."""
    return b"".join(
        f"__CURSOR=s=7a;i={i}\n__REALTIME_TIMESTAMP={1750955235000000 + 1000 * i}\nMESSAGE".encode()
        + (b"=" if i % 2 else b"\n" + len(line).to_bytes(8, "little"))
        + f"{line}\n_PID=771\n\n".encode()
        for i, line in enumerate(lines)
    )


def journal_verbose(lines):
    times = (f"{moment(i):%a %Y-%m-%d %H:%M:%S.%f} UTC [s=7a;i={i}]" for i in range(len(lines)))
    return joined(f"{time}\n    _PID=771\n    MESSAGE={line}" for time, line in zip(times, lines, strict=True))


def asciinema(lines):
    text = "".join(line + "\r\n" for line in lines)
    pieces = ([at / 1000, "o", text[at : at + 70]] for at in range(0, len(text), 70))
    return joined(map(json.dumps, [{"version": 2, "width": 80}, [0, "i", "Killed"], *pieces]))


def two_clocks(lines):
    """Newest first, and only the second clock is fine enough to show it."""
    file = io.StringIO()
    rows = [(f"{moment(i):%Y-%m-%d %H:%M:%S}", line, 1750955235000 + i) for i, line in enumerate(lines)]
    csv.writer(file).writerows([("time", "Line", "tsMs"), *rows[::-1]])
    return file.getvalue().encode()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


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
    **{name: prefixed(prefix) for name, prefix in (PREFIXES | UNKNOWN_PREFIXES).items()},
    "crlf": lambda lines: joined(lines, "\r\n"),
    "crlf twice": lambda lines: joined(lines, "\r\r\n"),
    "only returns": lambda lines: joined(lines, "\r"),
    "curly quotes": lambda lines: joined(line.replace("'", "’").replace('"', "”") for line in lines),
    "bom": lambda lines: codecs.BOM_UTF8 + joined(lines),
    "utf-16": lambda lines: joined(lines, "\r\n").decode().encode("utf-16"),
    "utf-16 without a mark": lambda lines: joined(lines).decode().encode("utf-16-be"),
    "gzip": lambda lines: gzip.compress(joined(lines)),
    "xz": lambda lines: lzma.compress(joined(lines), preset=0),
    "bzip2": lambda lines: bz2.compress(joined(lines)),
    "zip": lambda lines: zipped({"logs/engine.log": joined(lines), "logo.png": bytes(range(256))}),
    "logfmt": lambda lines: joined(f"ts={iso(i)} what={json.dumps(line)}" for i, line in enumerate(lines)),
    "json lines with other keys": lambda lines: joined(map(json.dumps, nested(lines))),
    "json logging behind a prefix": lambda lines: prefixed(UNKNOWN_PREFIXES["stern"])(
        map(json.dumps, cloud_entries(lines))
    ),
    "no last break": lambda lines: joined(lines)[:-1],
    "zeros first": lambda lines: bytes(20_000) + joined(lines),
    "colour": lambda lines: joined(line.replace(" ", "\x1b[1;36m \x1b[0m") for line in lines),
    "pasted colour": lambda lines: joined(line.replace(" ", "^[[36m ^[[0m") + "^M" for line in lines),
    "colour without escapes": lambda lines: joined(line.replace(" ", "[1;36m [0;0m") for line in lines),
    "no-break spaces": lambda lines: joined(line.replace(" ", "\xa0") for line in lines),
    "each line in quotes": lambda lines: joined(map(json.dumps, lines)),
    "tabs around the message": lambda lines: joined(
        f"EVENTS\t{1750955235000 + i}\t{line.replace('    ', chr(9))}\tweb" for i, line in enumerate(lines)
    ),
    "fluentd": lambda lines: joined(f"{iso(i)}\tllm\t{json.dumps({'id': 'a', 'log': x})}" for i, x in enumerate(lines)),
    "fluent bit": lambda lines: joined(f'[{i}] llm: [[{iso(i)}, {{}}], {{"log"=>"{x}"}}]' for i, x in enumerate(lines)),
    "python dicts": lambda lines: joined(repr({"at": iso(i), "message": line}) for i, line in enumerate(lines)),
    "logfmt behind a prefix": lambda lines: joined(f"gpu-3 shim[7]: level=info msg={json.dumps(x)}" for x in lines),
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
    "cloudwatch query": query_results,
    "loki": loki,
    "yaml": gcloud,
    "ansible": lambda lines: joined(
        ["TASK [serve] ***", "fatal: [gpu-3]: FAILED! => " + json.dumps({"rc": 1, "stderr": "\n".join(lines)})]
    ),
    "psql": lambda lines: joined([" at | what", "----+-----", *(f" {iso(i)} | {x}" for i, x in enumerate(lines))]),
    "boxed table": lambda lines: joined(
        ["┌─at─┬─what─┐", *(f"│ {iso(i)} │ {line:99} │" for i, line in enumerate(lines)), "└────┴──────┘"]
    ),
    "html table": lambda lines: joined(
        ["<html>", *(f"<tr><td>{iso(i)}</td><td>{escape(line)}</td></tr>" for i, line in enumerate(lines))]
    ),
    "journal export": journal_export,
    "journal verbose": journal_verbose,
    "asciinema": asciinema,
    "csv with two clocks": two_clocks,
    "one string": lambda lines: json.dumps("\n".join(lines)).encode(),
    "python bytes": lambda lines: repr(joined(lines)).encode(),
    "markdown table": lambda lines: joined(
        ["| @timestamp | @message |", "| --- | --- |", *(f"| {iso(i)} | {line} |" for i, line in enumerate(lines))]
    ),
    "notebook": notebook,
    "nested json": lambda lines: json.dumps({"data": nested(lines), "meta": {"page": 1}}, indent=2).encode(),
    "json in a fence": lambda lines: b"It says:\n```json\n" + loki(lines) + b"\n```\n",
    "json with a last comma": lambda lines: json.dumps(nested(lines), indent=1).encode()[:-2] + b",\n]",
    "csv with returns only": lambda lines: cloud_csv(lines).replace(b"\r\n", b"\r"),
    "a list of strings": lambda lines: json.dumps({"result": {"output": lines}}).encode(),
    "csv with other columns": lambda lines: table(lines, above=[("TimeGenerated [UTC]", "Ausgabe", "Message")]),
    "csv with a title": lambda lines: table(lines, ";", [("Query 1",), (), ("When", "What", "Kind")]),
    "csv without a header": table,
    "tsv": lambda lines: table(lines, "\t", [("When", "What", "Kind")]),
    "junit": lambda lines: f"<?xml version='1.0'?>\n<system-out>{escape(joined(lines).decode())}</system-out>".encode(),
    "cri in pieces": cri_in_pieces,
    "docker in pieces": docker_in_pieces,
    "terminal": terminal,
    "editor": lambda lines: joined(part for line in lines for part in textwrap.wrap(line, 72, **WHOLE_WORDS) or [""]),
}
