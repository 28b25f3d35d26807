"""Takes the entries out of an export in JSON, YAML or markup, whatever its fields are called."""

import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

from gpumon.decode.dates import is_date
from gpumon.decode.learning import has_landmark

STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
QUOTED = STRING + r"|'[^'\\]*(?:\\.[^'\\]*)*'"
_INTRODUCTION = r"(?:(?:(?:```|#|//|\$ )[^\n]*|[A-Za-z ,']*:?\r?)\n){0,5}?"  # a fence, a comment or a prompt
_CAST_EVENTS = ("o", "i", "m", "r", "x")  # of an asciinema recording, in which only the first is output
_PIECE = "\0piece"  # the field of text that goes on in the next entry


class Entry(NamedTuple):
    fields: dict[str, Any]  # by their paths, such as "data.attributes.message"
    around: Mapping[str, Any] = MappingProxyType({})  # the fields of what holds it, such as the labels of a stream
    line: int = 0  # where it starts in the document; 0 where the layout means nothing


class Document(NamedTuple):
    form: str
    entries: list[Entry]
    cut: bool = False
    rest: str = ""  # plain lines after it


def read_json(text: str) -> Document | None:
    start = re.match(rf'{_INTRODUCTION}\s*(?=(?:\[\s*)*(?:\{{\s*"|\[\s*"|\[\s*\d{{10,}}\s*,))', text)
    if start is None:
        return None
    decoder, between = json.JSONDecoder(strict=False), re.compile(r"(?:[\s,]|```)*")
    entries: list[Entry] = []
    at = start.end()
    stray_line = re.compile(r'((?!\{".*\}\s*\n).*)\n(?=\{")')  # among JSON lines
    while at < len(text):
        if entries and (stray := stray_line.match(text, at)):
            entries.append(Entry({"log": stray[1]}))
            at = stray.end()
        if not text.startswith(("{", "["), at):
            break
        try:
            value, end = decoder.raw_decode(text, at)
            entries += _json_entries(value)
        except json.JSONDecodeError as error:
            if text.startswith(("]", "}", ","), error.pos) and (mended := _without_last_commas(text)) != text:
                return read_json(mended)
            following = text[error.pos :].rstrip().partition("\n")[2]
            if not following:
                return Document("JSON", [*entries, *_json_entries(_closed(text[at:]))], cut=True)
            if not entries and re.match(r'\s*(?:"|[\]}{]|\[\s*["\n])', following):
                return Document(f"JSON with a mistake in line {error.lineno}", [])
            break
        except (ValueError, RecursionError):
            break
        at = gap.end() if (gap := between.match(text, end)) else end
    if pieces := [str(entry.fields[_PIECE]) for entry in entries if _PIECE in entry.fields]:
        entries = [Entry({"message": "".join(pieces)})]
    return Document("JSON", entries, rest=text[at:]) if entries and len(text) - at < at else None


def _without_last_commas(text: str) -> str:
    return re.sub(rf"({STRING})|,(?=\s*[\]}}])", r"\1", text)


def _closed(text: str) -> Any:
    """What a document that was cut off holds, up to its last whole value."""
    closers, end, missing = "", 0, ""
    for token in re.finditer(rf'{STRING}|[\[\]{{}}]|"', text):
        mark = token[0]
        if mark == '"':
            break
        if mark in "[{":
            closers = "]}"[mark == "{"] + closers
            continue
        closers = closers[1:] if mark in "]}" else closers
        if mark in "]}" or closers.startswith("]"):
            end, missing = token.end(), closers
    with suppress(ValueError, RecursionError):
        return json.loads(text[:end] + missing, strict=False)
    return None


def _json_entries(value: Any) -> Iterator[Entry]:
    if isinstance(value, dict) and isinstance(value.get("cells"), list):
        yield Entry({"message": "".join(_notebook_outputs(value["cells"]))})
    elif isinstance(value, list) and len(value) == 3 and isinstance(value[0], int | float) and value[1] in _CAST_EVENTS:
        yield Entry({_PIECE: value[2] if value[1] == "o" else ""})
    else:
        yield from _walk(value, "", {})


def _notebook_outputs(cells: list[Any]) -> Iterator[str]:
    """What the cells printed, and not their code, which may quote an error."""
    for cell in cells:
        outputs = cell.get("outputs") if isinstance(cell, dict) else None
        for output in outputs if isinstance(outputs, list) else ():
            match output:
                case {"traceback": [_, *_] as lines}:
                    yield "".join(f"{line}\n" for line in lines)
                case {"ename": name, "evalue": message}:
                    yield f"{name}: {message}\n"
                case {"text": text} | {"data": {"text/plain": text}}:
                    text = "".join(map(str, text)) if isinstance(text, list) else str(text)
                    yield text.removesuffix("\n") + "\n"


def _walk(value: Any, path: str, around: dict[str, Any]) -> Iterator[Entry]:
    if isinstance(value, list):
        for item in value:
            yield from _walk(_as_row(item), path, around)
    elif isinstance(value, dict):
        fields = dict(_flattened(value, path))
        lists = {key: fields.pop(key) for key in list(fields) if _is_list(fields[key])}
        yield Entry(fields, around)
        for key, items in lists.items():
            yield from _walk(items, f"{key}.", around | fields)
    elif isinstance(value, str):
        yield Entry({path.rstrip("."): value}, around)


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and not all(isinstance(item, int) for item in value)  # journald's bytes are text


def _as_row(item: Any) -> Any:
    """A row may be a list: of values, one of them its time, or of named fields."""
    if not isinstance(item, list) or not item:
        return item
    if all(isinstance(field, dict) and field.keys() == {"field", "value"} for field in item):
        return {str(field["field"]): field["value"] for field in item}
    is_row = any(map(is_date, item)) and sum(isinstance(field, str) and has_landmark(field) for field in item) <= 2
    return {str(at): field for at, field in enumerate(item)} if is_row else item


def _flattened(value: dict[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _flattened(item, f"{path}{key}.")
        else:
            yield path + key, item


def read_markup(text: str) -> Document | None:
    start = re.match(r"(?i)\s*<(?:(\?xml|testsuites?\b)|!doctype html|html\b)", text)
    if start is None:
        return None
    import html

    text = re.sub(r"(?i)<br */?>(?!\n)|</(?:div|p|tr|li)>(?!\n)", "\n", text)
    text = re.sub(r"(?i)</t[dh]>", " ", text)
    pieces = re.split(r"(?s)<!\[CDATA\[(.*?)(?:\]\]>|\Z)", text)
    pieces[::2] = [html.unescape(re.sub(r"<[/?!]?[A-Za-z][^<>]*>", "", piece)) for piece in pieces[::2]]
    return Document("XML" if start[1] else "HTML", [Entry({"page": "".join(pieces)}, line=1)])


def read_yaml(text: str) -> Document | None:
    """One entry a document, each with its time, as `gcloud logging read` prints them."""
    start = re.match(rf"{_INTRODUCTION}(?=---\r?\n[\w'@.]+:\s)", text)
    if start is None or not re.search(r"(?im)^'?[\w@]*(?:time|date)\w*'?:\s['\"]?\d", text[:100_000]):
        return None
    import yaml

    text = "\n" * start[0].count("\n") + text[start.end() :].replace("\xa0", " ").rstrip("`\r\n")

    entries: list[Entry] = []
    keys: list[str | None] = []  # of what is open: None in a mapping that awaits its next key, "" in a list
    try:  # events, because they expand no alias and need no recursion
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.DocumentStartEvent):
                entries.append(Entry({}))
            elif isinstance(event, yaml.CollectionStartEvent):
                keys.append(None if isinstance(event, yaml.MappingStartEvent) else "")
            elif isinstance(event, yaml.ScalarEvent) and keys[-1:] == [None]:
                keys[-1] = event.value
            elif isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent):
                if isinstance(event, yaml.ScalarEvent):
                    entries[-1].fields[".".join(filter(None, keys))] = event.value
                elif isinstance(event, yaml.CollectionEndEvent):
                    keys.pop()
                keys[-1:] = [None if key else key for key in keys[-1:]]
    except yaml.YAMLError as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        if line <= text.count("\n"):
            return Document(f"YAML with a mistake in line {line}", [])
        return Document("YAML", entries, cut=True)
    return Document("YAML", entries)


def read_results(text: str) -> Document | None:
    """Ansible gives what a command printed as fields of its result. The lines around the results stay."""
    pieces, done = [], 0
    for start in re.finditer(r"(?m)^[a-z]+: \[[^\n{]* => (?=\{)", text):
        with suppress(ValueError, RecursionError):
            result, end = json.JSONDecoder(strict=False).raw_decode(text, start.end())
            if printed := [str(result[key]) for key in ("stdout", "stderr") if result.get(key)]:
                pieces += [text[done : start.end()], *printed]
                done = end
    return Document("Ansible's output", [Entry({"message": "\n".join([*pieces, text[done:]])})]) if pieces else None


def read_strings(text: str) -> Document | None:
    """A log in quotes, whole or line by line, as `jq` without -r and Python's repr leave it."""
    lines = [line.strip() for line in text.strip().split("\n")]
    if not all(re.fullmatch(f"b?(?:{QUOTED})", line) for line in lines):
        return None
    return Document("quoted text", [Entry({"message": unquoted(line)}, line=at) for at, line in enumerate(lines, 1)])


def unquoted(value: str) -> str:
    quoted = re.fullmatch(r"""(b?)(["'])(.*)\2""", value)
    if quoted is None:
        return value
    with suppress(ValueError):
        return str(json.loads(value, strict=False))
    try:  # Go's escapes are Python's
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            text = quoted[3].encode("latin-1", "backslashreplace").decode("unicode_escape")
        return text.encode("latin-1").decode(errors="replace") if quoted[1] else text
    except ValueError:
        return quoted[3].replace('\\"', '"')
