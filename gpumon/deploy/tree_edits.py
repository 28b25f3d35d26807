"""Adds to YAML and takes from it, in the style of what stands nearby."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gpumon.deploy.text import Edit, line_break, line_end, line_start
from gpumon.deploy.tree import Node

_PLAIN = re.compile(r"[\w./-][\w./=:,+-]*(?<![:,])")
_DASH = re.compile(r"-[ \t]+$")
_STEP = 2


def scalar(value: Any, like: Node | None = None) -> str:
    """A string stays a string, in the quotes of `like` where it has any."""
    if not isinstance(value, str):
        return json.dumps(value)
    style = like.style if like and like.style in ("'", '"') else ""
    if not style and _PLAIN.fullmatch(value) and not Node("scalar", value=value).typed:
        return value
    is_json = like is not None and like.content.lstrip("\ufeff \t\r\n").startswith("{")
    if style == "'" or ('"' in value and not is_json):
        return "'" + value.replace("'", "''") + "'"
    return json.dumps(value, ensure_ascii=False)


def add_items(sequence: Node, after: Node | None, items: Sequence[str]) -> Iterator[list[Edit]]:
    """`items` are YAML already. In a block, one may have several lines."""
    content, file = sequence.content, sequence.file
    if sequence.style:
        members = [item.written for item in sequence.items]
        yield [_add_in_brackets(sequence, members, after.written[1] if after is not None else None, items)]
    elif after is not None and (dash := _dash(sequence, after)) is not None:
        start, stop = after.written
        end, newline = line_end(content, stop), line_break(content, stop)
        margin = newline + " " * (dash - line_start(content, dash))
        lead = content[dash:start] if "\n" not in content[dash:start] else "- "
        new = "".join(margin + lead + item.replace("\n", margin + " " * len(lead)) for item in items)
        yield [Edit(file, end, end, new)]


def append(sequence: Node, values: Sequence[Any]) -> Iterator[list[Edit]]:
    last = sequence.items[-1] if sequence.items else None
    if sequence.style or (last and last.style == "{"):
        items = [json.dumps(value) for value in values]
    else:
        items = ["\n".join(_block(value)) if isinstance(value, dict) else scalar(value, last) for value in values]
    return add_items(sequence, last, items)


def set_key(mapping: Node, path: Sequence[str], value: Any) -> Iterator[list[Edit]]:
    """Replaces a scalar, or adds whatever is missing on the way to it."""
    key, node = path[0], mapping[path[0]]
    if path[1:] and node.kind == "map":
        yield from set_key(node, path[1:], value)
        return
    for name in reversed(path[1:]):
        value = {name: value}
    if node.kind == "missing" and mapping.kind == "map":
        yield [_add_entry(mapping, key, value)]
    elif node.kind == "scalar" and not (node and path[1:]) and not node.alias and node.style not in ("|", ">"):
        if node and node.style and not isinstance(value, bool | str):
            value = json.dumps(value)
        anchor = re.match(r"(&\S+\s+)?", node.content[node.start : node.stop])
        start = node.start + (anchor.end() if anchor else 0)
        yield [Edit(node.file, start, node.stop, " " * (node.start == node.stop) + scalar(value, node))]
    elif node.kind == "list" and isinstance(value, list) and node.style and not node.alias:
        yield [Edit(node.file, node.start, node.stop, json.dumps(value))]


def extend(mapping: Node, path: Sequence[str], values: Sequence[Any]) -> Iterator[list[Edit]]:
    """Adds to the list at this path, which need not be there yet."""
    node = mapping
    for key in path:
        node = node[key]
    if node.kind == "list":
        yield from append(node, values)
    elif not node:
        yield from set_key(mapping, path, list(values))


def remove_items(sequence: Node, first: Node, last: Node) -> Iterator[list[Edit]]:
    start, stop = first.written[0], last.written[1]
    if sequence.style:
        yield from _remove_in_brackets(sequence, start, stop)
    elif (dash := _dash(sequence, first)) is not None:
        yield from _remove_lines(sequence, dash, stop)


def remove_key(mapping: Node, name: str) -> Iterator[list[Edit]]:
    for key, value in mapping.pairs:
        if key.value == name:
            remove = _remove_in_brackets if mapping.style else _remove_lines
            yield from remove(mapping, key.start, max(key.stop, value.written[1]))


def _dash(sequence: Node, item: Node) -> int | None:
    start = item.written[0]
    dash = _DASH.search(sequence.content, line_start(sequence.content, start), start)
    return dash.start() if dash else None


def _add_entry(mapping: Node, key: str, value: Any) -> Edit:
    content = mapping.content
    last_key = mapping.pairs[-1][0] if mapping.pairs else None
    if mapping.style or last_key is None:
        members = [(each.start, inner.written[1]) for each, inner in mapping.pairs]
        entry = f"{scalar(key, last_key)}: {json.dumps(value)}"
        return _add_in_brackets(mapping, members, members[-1][1] if members else None, [entry])
    margin = line_break(content, mapping.stop) + " " * (last_key.start - line_start(content, last_key.start))
    end = line_end(content, max(mapping.stop, last_key.stop))
    return Edit(mapping.file, end, end, "".join(margin + line for line in _block({key: value})))


def _block(value: dict[str, Any] | list[Any]) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            first, *rest = _block(item) if isinstance(item, dict) else [scalar(item)]
            yield from (f"- {first}", *(f"  {line}" for line in rest))
        return
    for key, inner in value.items():
        if isinstance(inner, dict | list) and inner:
            yield from (f"{scalar(key)}:", *(" " * _STEP + line for line in _block(inner)))
        else:
            yield f"{scalar(key)}: {scalar(inner)}"


def _add_in_brackets(node: Node, members: Sequence[tuple[int, int]], at: int | None, new: Sequence[str]) -> Edit:
    content = node.content
    if at is None:
        return Edit(node.file, node.stop - 1, node.stop - 1, ", ".join(new))
    starts = [start for start, stop in members if stop <= at]
    margins = [content[line_start(content, start) : start] for start in starts[-len(new) :]]
    own_line = [line_break(content, at) + margin if not margin.strip() else "" for margin in margins]
    tight = len(members) > 1 and content[members[-2][1] : members[-1][0]] == ","
    # As many members back as there are new ones: a flag and its value on one line are followed by the same.
    gaps = [gap or ("" if tight else " ") for gap in [*own_line, *own_line[-1:] * len(new)]]
    return Edit(node.file, at, at, "".join(f",{gap}{item}" for gap, item in zip(gaps, new, strict=False)))


def _remove_in_brackets(node: Node, start: int, stop: int) -> Iterator[list[Edit]]:
    if "#" in node.content[start:stop]:
        return
    if before := re.search(r",\s*\Z", node.content[node.start : start]):
        yield [Edit(node.file, node.start + before.start(), stop)]
    after = re.match(r"(\s*,\s*)?", node.content[stop : node.stop])
    yield [Edit(node.file, start, stop + (after.end() if after else 0))]


def _remove_lines(node: Node, start: int, stop: int) -> Iterator[list[Edit]]:
    """The comments among them stay."""
    content = node.content
    first, end = line_start(content, start), line_end(content, stop)
    margin, newline = content[first:start], line_break(content, start)
    if margin.strip("\ufeff "):
        return
    if comments := re.findall(r"(?<=\s)#[^\r\n]*", content[start:end]):
        yield [Edit(node.file, start, end, (newline + margin).join(comments))]
    elif end < len(content):
        yield [Edit(node.file, first + margin.count("\ufeff"), content.index("\n", end) + 1)]
    else:
        yield [Edit(node.file, max(0, first - len(newline)), end)]
