"""YAML with the position of every node, and of every character of a scalar."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from gpumon.deploy.text import Origin, Span, Text
from gpumon.errors import InputError

_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_UNPRINTABLE = re.compile("[\ud800-\udfff]")  # bytes that are not UTF-8
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+(?:#.*\s+)*)*")
# What any of YAML 1.1 and 1.2 reads as other than a string.
_TYPED = re.compile(
    r"(?i)~?|null|true|false|yes|no|on|off|[-+]?(\.inf|\.nan|0[xob][\da-f_]+|(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(e[-+]?\d+)?)"
)
# One match for each character of the value but its blanks, which YAML folds.
_CHARACTER = {
    "'": re.compile(r"''|[^ \t\r\n]"),
    '"': re.compile(r"(?P<blank>\\[ \t\r\nntr])|\\x..|\\u....|\\U.{8}|\\.|[^ \t\r\n]"),
}
_ANY_CHARACTER = re.compile(r"[^ \t\r\n]")
_MOST_NODES = 300_000  # aliases can multiply without end
_DEEPEST = 100


class Node(Struct, eq=False, dict=True):
    """A missing node is false, and so is all that is looked up in it."""

    kind: Literal["scalar", "list", "map", "missing"] = "missing"
    file: str = ""
    content: str = ""
    start: int = 0
    stop: int = 0
    value: str = ""
    style: str = ""  # of a scalar: its quote, | or >; of a collection in brackets: its bracket
    tag: str = ""
    items: list["Node"] = []
    pairs: list[tuple["Node", "Node"]] = []  # its own, without those merged in
    alias: tuple[int, int] | None = None  # where it is used, if it is defined elsewhere
    size: int = 1

    def __bool__(self) -> bool:
        return self.kind != "missing" and not (self.typed and self.value.lower() in ("", "~", "null"))

    def __getitem__(self, key: str) -> "Node":
        return self.entries.get(key, _MISSING)

    @property
    def typed(self) -> bool:
        return self.kind == "scalar" and not self.style and not self.tag and bool(_TYPED.fullmatch(self.value))

    @property
    def truth(self) -> bool | None:
        words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
        return words.get(self.value.lower()) if self.typed else None

    @property
    def written(self) -> tuple[int, int]:
        return self.alias or (self.start, self.stop)

    @cached_property
    def entries(self) -> dict[str, "Node"]:
        merged: dict[str, Node] = {}
        for key, value in self.pairs:
            if key.value == "<<":
                for source in reversed(value.items or [value]):
                    merged |= source.entries
        return merged | {key.value: value for key, value in self.pairs if key.value != "<<"}

    @cached_property
    def text(self) -> Text:
        start = self.start + len(match[0] if (match := _PROPERTIES.match(self.content, self.start)) else "")
        if self.style in ("|", ">"):
            start = self.content.find("\n", start) + 1
        found = _CHARACTER.get(self.style, _ANY_CHARACTER).finditer(
            self.content, start + (self.style in _CHARACTER), self.stop - (self.style in _CHARACTER)
        )
        places = [each.span() for each in found if not each.lastgroup]
        if len(places) != len(_ANY_CHARACTER.findall(self.value)):
            return Text.plain(self.value, "is written in a way that gpumon cannot edit")
        origins, coming, span = [], iter(places), (start, start)
        for char in self.value:
            span = (span[1], span[1]) if char in " \t\r\n" else next(coming)
            origins.append(Origin((Span(self.file, *span),)))
        return Text(self.value, tuple(origins))

    def data(self) -> Any:
        """As JSON would hold it."""
        if self.kind == "map":
            return {key: value.data() for key, value in self.entries.items()}
        if self.kind == "list":
            return [item.data() for item in self.items]
        if not self or self.truth is not None:
            return self.truth
        if self.typed and re.fullmatch(r"-?\d{1,20}(\.\d+)?", self.value):
            return float(self.value) if "." in self.value else int(self.value)
        return self.value

    def maps(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], tuple["Node", ...]]]:
        """Every mapping in it: the keys that lead there, and the mappings on the way, itself last."""
        own = (self,) if self.kind == "map" else ()
        if own:
            yield path, own
        children = [((*path, key), value) for key, value in self.entries.items()]
        for inner, child in (*children, *((path, item) for item in self.items)):
            yield from ((keys, own + nodes) for keys, nodes in child.maps(inner))


_MISSING = Node()


@lru_cache(maxsize=8)
def documents(file: str, content: str) -> list[Node]:
    import yaml

    skipped = int(content.startswith("\ufeff"))
    lines = [skipped, *(each.end() for each in _BREAK.finditer(content))]

    def at(mark: Any) -> int:
        return int(lines[mark.line] + mark.column) if mark.line < len(lines) else len(content)

    # libyaml takes what the Go tools take, such as tabs between words.
    events = yaml.parse(_UNPRINTABLE.sub("?", content[skipped:]), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    top = Node("list")
    opened, anchors = [top], dict[str, Node]()
    names: list[str | None] = []
    try:
        for event in events:
            start, stop = at(event.start_mark), at(event.end_mark)
            if isinstance(event, yaml.CollectionStartEvent):
                is_map = isinstance(event, yaml.MappingStartEvent)
                style = "[{"[is_map] if event.flow_style else ""
                opened.append(Node("map" if is_map else "list", file, content, start, stop, "", style, event.tag or ""))
                names.append(event.anchor)
                if len(opened) > _DEEPEST:
                    raise InputError("it is nested too deeply")
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                node, name = _closed(opened.pop(), stop), names.pop()
            elif isinstance(event, yaml.ScalarEvent):
                stop = start + len(content[start:stop].rstrip(" \t\r\n"))
                node = Node("scalar", file, content, start, stop, event.value, event.style or "", event.tag or "")
                name = event.anchor
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise InputError(f"the anchor {event.anchor} is used before it is defined")
                node, name = replace(anchors[event.anchor], alias=(start, stop)), None
            else:
                continue
            if name:
                anchors[name] = node
            opened[-1].items.append(node)
            opened[-1].size += node.size
            if opened[-1].size > _MOST_NODES:
                raise InputError("it is too large once its aliases are followed")
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"it is not valid YAML{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError("it is not text that YAML allows") from None
    return [document for document in top.items if document]


def _closed(node: Node, stop: int) -> Node:
    # The parser ends a block where the next token starts, which is past any comments.
    node.stop = stop if node.style else node.items[-1].written[1]
    if node.kind == "map":
        node.pairs, node.items = list(zip(node.items[::2], node.items[1::2], strict=True)), []
    return node
