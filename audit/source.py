"""What a release's source says, found by parsing it: none of its code is ever run."""

import ast
import hashlib
import re
import warnings
from pathlib import Path

import msgspec

HOLE = "{}"  # in a message, where a value goes

_LOG_CALL = re.compile(r"(info|warning|warn|error|exception|critical|fatal)(_once)?|(rank0_log|log_info_on_rank0)")
_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-+#0]*\d*(?:\.\d+)?[sdrifgex]|\{[\w.]*(?:![rs])?(?::[^{}]*)?\}")


class Message(msgspec.Struct, frozen=True):
    file: str
    line: int
    text: str  # as it is printed: a raised one begins with its exception's name


class Source(msgspec.Struct):
    messages: list[Message] = []
    functions: set[str] = set()  # as "file:function", like a traceback's frames
    variables: set[str] = set()  # every name that could be an environment variable
    unparsed: list[str] = []  # files written for a later Python


def read_source(folder: Path) -> Source:
    """Parsing a release takes a while, so the result is kept beside it for as long as this file stays the same."""
    kept = folder / f"audit-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}.json"
    if not kept.exists():
        kept.write_bytes(msgspec.json.encode(_parse_all(folder)))
    return msgspec.json.decode(kept.read_bytes(), type=Source)


def parse(path: Path) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the engine's own invalid escapes
        return ast.parse(path.read_bytes(), str(path))


def _parse_all(folder: Path) -> Source:
    source = Source()
    for path in sorted(folder.rglob("*.py")):
        file = path.relative_to(folder).as_posix()
        try:
            tree = parse(path)
        except SyntaxError:
            source.unparsed.append(file)
            continue
        reader = _Reader(file, source)
        reader.visit(tree)
        source.variables.update(re.findall(r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b", path.read_text(errors="replace")))
    return source


class _Reader(ast.NodeVisitor):
    def __init__(self, file: str, source: Source) -> None:
        self._file = file
        self._source = source
        self._texts: dict[str, str] = {}  # a long message is often put together in a variable first

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._source.functions.add(f"{self._file}:{node.name}")
        outer, self._texts = self._texts, dict(self._texts)
        self.generic_visit(node)
        self._texts = outer

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        if isinstance(target := node.targets[0], ast.Name):
            self._texts[target.id] = self._text(node.value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self._texts[node.target.id] = self._text(node.target) + self._text(node.value)

    def visit_Raise(self, node: ast.Raise) -> None:
        if isinstance(node.exc, ast.Call) and node.exc.args:
            self._add(node, f"{called(node.exc)}: ", self._text(node.exc.args[0]))

    def visit_Assert(self, node: ast.Assert) -> None:
        if node.msg:
            self._add(node, "AssertionError: ", self._text(node.msg))

    def visit_Expr(self, node: ast.Expr) -> None:
        call = node.value
        if isinstance(call, ast.Call) and call.args and (logs := _LOG_CALL.fullmatch(called(call))):
            self._add(node, "", _with_holes(self._text(call.args[-1 if logs[3] else 0])))

    def _add(self, node: ast.stmt, opening: str, text: str) -> None:
        if text.replace(HOLE, "").strip():
            self._source.messages.append(Message(self._file, node.lineno, opening + text))

    def _text(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name):
                return self._texts.get(name, HOLE)
            case ast.JoinedStr(parts):
                return "".join(map(self._text, parts))
            case ast.FormattedValue(ast.Name() as value):
                return self._text(value) if " " in self._text(value) else HOLE
            case ast.BinOp(left, ast.Add(), right):
                return HOLE if (text := self._text(left) + self._text(right)) == HOLE * 2 else text
            case ast.BinOp(template, ast.Mod()) | ast.Call(ast.Attribute(template, "format")):
                return _with_holes(self._text(template))
            case ast.IfExp(_, one, other):
                return max(self._text(one), self._text(other), key=len)
        return HOLE


def called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _with_holes(template: str) -> str:
    return "%".join(_PLACEHOLDER.sub(HOLE, part) for part in template.split("%%"))
