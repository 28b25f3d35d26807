"""Turns a log entry in JSON back into the text that it holds."""

import re
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

import msgspec

from gpumon.decode.prefixes import take_apart

MESSAGE_KEYS = ("log", "message", "textPayload", "MESSAGE", "msg", "line", "text", "event", "@message", "body")
_NESTED = ("jsonPayload", "record", "fields", "_source")
_TRACEBACK = ("exc_info", "exception", "exc_text", "stack_trace", "traceback")
STAMP_KEYS = ("asctime", "time", "timestamp", "@timestamp", "ts", "date", "created", "__REALTIME_TIMESTAMP")
_LEVEL = ("levelname", "level")
_POD = ("pod_name", "pod", "PodName")
_CONTAINER = ("container_name", "CONTAINER_NAME", "ContainerName", "container", *_POD)
_DATED = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[-+]\d\d:?\d\d)?")
_YEARLESS = re.compile(r"\d\d-\d\d \d\d:\d\d:\d\d")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_LEVELS = ("DEBUG", "INFO", "WARNING", "WARN", "ERROR", "CRITICAL")


def entry_in(text: str) -> tuple[str, dict[str, Any]] | None:
    """The JSON object that a line holds, and the prefixes before it."""
    if not text.rstrip(" ,").endswith("}"):
        return None
    start = text.find("{")
    if start < 0 or (start and take_apart(text[: start + 1]).message != "{"):
        return None
    try:
        entry = msgspec.json.decode(text[start:].rstrip(" ,"))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return text[:start], entry


def unwrap(text: str, depth: int = 3) -> list[str] | None:
    """The lines of the entry in `text`, or None if it holds none."""
    found = entry_in(text)
    lines = entry_lines(found[1], depth) if found else None
    return [found[0] + line for line in lines] if found and lines else None


def entry_lines(entry: Mapping[str, Any], depth: int = 3, message: str | None = None) -> list[str] | None:
    """An entry's message, or the one given, as lines behind prefixes that keep its time, container and process."""
    for key in _NESTED:
        if isinstance(entry.get(key), dict):
            entry = {**entry, **entry[key]}
    message = _message(entry) if message is None else message
    if message is None:
        return None
    traceback = _first(entry, _TRACEBACK)
    if isinstance(traceback, str):
        message += "\n" + traceback
    lines = []
    for line in message.rstrip("\r\n").replace("\r\n", "\n").split("\n"):
        lines += (depth and unwrap(line, depth - 1)) or [line]  # docker's JSON around the engine's own
    stamp = stamp_text(_first(entry, STAMP_KEYS))
    level = str(_first(entry, _LEVEL)).upper()
    process = _process(entry)
    if level in _LEVELS and not take_apart(lines[0]).logged:
        lines[0] = f"{level} {stamp} {lines[0]}" if _YEARLESS.fullmatch(stamp) else f"[{level}] {lines[0]}"
    carrier = _container(entry) + (f"{stamp} " if _DATED.fullmatch(stamp) else "")
    return [carrier + process + line for line in lines]


def _first(entry: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if entry.get(key) is not None:
            return entry[key]
    return None


def _message(entry: Mapping[str, Any]) -> str | None:
    message = _first(entry, MESSAGE_KEYS)
    if isinstance(message, list) and all(isinstance(byte, int) and 0 <= byte < 256 for byte in message):
        return bytes(message).decode(errors="replace")  # journald's form for a coloured line
    # A model's answer has a `text` or a `message` too, but is no log entry.
    is_entry = len(entry) == 1 and "text" not in entry
    is_entry = is_entry or _first(entry, (*STAMP_KEYS, *_LEVEL, "stream", "severity", "textPayload", "log")) is not None
    return message if isinstance(message, str) and is_entry else None


def stamp_text(value: Any) -> str:
    """A time since 1970 as a date; anything else as it is."""
    text = str(value)
    if not re.fullmatch(r"\d{10}(?:\d{3}){0,3}(?:\.\d+)?", text):
        return text
    whole = text.partition(".")[0]  # seconds since 1970, or thousandths of them down to nanoseconds
    moment = datetime.fromtimestamp(float(text) / 10 ** (len(whole) - 10), timezone.utc)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3] + "Z"


def _process(entry: Mapping[str, Any]) -> str:
    name, pid = entry.get("processName"), entry.get("process")
    return f"({name} pid={pid}) " if isinstance(name, str) and _NAME.fullmatch(name) and isinstance(pid, int) else ""


def _container(entry: Mapping[str, Any]) -> str:
    resource = entry.get("resource")
    for labels in (entry, entry.get("kubernetes"), resource.get("labels") if isinstance(resource, dict) else None):
        name = _first(labels, _CONTAINER) if isinstance(labels, Mapping) else None
        if isinstance(name, str) and _NAME.fullmatch(name):
            pod = _first(labels or {}, _POD)
            return f"{pod}.{name} | " if isinstance(pod, str) and _NAME.fullmatch(pod) and pod != name else f"{name} | "
    return ""
