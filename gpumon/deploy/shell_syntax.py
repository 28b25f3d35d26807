"""The structure of a shell script: its commands, conditions, loops and functions.

tree-sitter-bash 0.25 does not serve here. It splits a word at a continuation, takes the flags after a redirection for
file names, and fails on the `# comment` in backticks that people put between flags.
"""

import re

from msgspec import Struct

from gpumon.deploy.text import Text
from gpumon.errors import InputError

_BLANK = re.compile(r"(?:[ \t]|\\\r?\n|\r(?=\n))*(?:#[^\n]*)?")
_OPERATOR = re.compile(r";;&?|;&|&&|\|\||\|&?|&(?!>)|[;\n()]")
_REDIRECTION = re.compile(r"(?:\d*(?:<<<|<<-?|<[&>]?|>[>&|]?)|&>>?)(?!\()")
_ARRAY = re.compile(r"[A-Za-z_]\w*\+?=(?=\()")
_PARENTHESES = re.compile(r"[ \t]*\([ \t]*\)")
_SINGLE = re.compile(r"'[^']*'|\$'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|\\\r\n|\\.?", re.DOTALL)
_UNBALANCED = re.compile(r"<<|\bcase\s")  # what follows may have a bracket or a quote with no partner
_CLOSERS = {"(": ")", "{": "}"}
_ENDS = ("then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;", ";&", ";;&", "")


class Simple(Struct):
    words: list[Text]  # as written
    arrays: dict[int, list[Text]] = {}  # by the index of the word `NAME=`


class Group(Struct):
    body: "list[Statement]"
    subshell: bool = False
    background: bool = False
    negated: bool = False


class If(Struct):
    """Also `a && b` and `a || b`, whose status is that of `a` where `b` is not run."""

    condition: "list[Statement]"
    then: "list[Statement]"
    otherwise: "list[Statement]"


class Loop(Struct):
    head: Text  # what follows `for` or `while`
    variable: Text | None
    body: "list[Statement]"


class Case(Struct):
    word: Text
    branches: "list[tuple[list[Text], list[Statement]]]"


class Function(Struct):
    name: str
    body: "Statement"


Statement = Simple | Group | If | Loop | Case | Function


class ShellSyntaxError(InputError):
    def __init__(self, text: Text, at: int, problem: str) -> None:
        super().__init__(f"the shell would not take line {text.value.count(chr(10), 0, at) + 1}: {problem}")


def parse(script: Text) -> list[Statement]:
    return _Parser(script).block("")


def piece_end(text: Text, at: int, *, quoted: bool = False) -> int:
    """Past the quotation, substitution, escape or plain character that starts here."""
    source = text.value
    if source.startswith(("$(", "${"), at) or (
        not quoted and source[at] in "<>@!+*?" and source[at + 1 : at + 2] == "("
    ):
        return _bracket_end(text, at + 1, quoted=quoted and source[at + 1] == "{")
    if source[at] == '"' and not quoted:
        end = at + 1
        while end < len(source) and source[end] != '"':
            end = piece_end(text, end, quoted=True)
        if end < len(source):
            return end + 1
    elif quoted and source[at] not in "\\`":
        return at + 1
    elif single := _SINGLE.match(source, at):
        return single.end()
    elif source[at] not in "'`":
        return at + 1
    raise ShellSyntaxError(text, at, "a quotation is not closed")


def _bracket_end(text: Text, start: int, *, quoted: bool = False) -> int:
    source, at = text.value, start + 1
    while at < len(source) and source[at] != _CLOSERS[source[start]]:
        if source[start - 1 : start + 1] == "$(" and source[start + 1] != "(" and _UNBALANCED.match(source, at):
            return _Parser(text, start + 1).substitution()
        if source[start] == "(" and source[at] == "#" and source[at - 1].isspace():
            at = max(source.find("\n", at), at + 1)
        elif source[at] == source[start] == "(":
            at = _bracket_end(text, at)
        else:
            at = piece_end(text, at, quoted=quoted and source[at] != '"')
    if at >= len(source):
        raise ShellSyntaxError(text, start, "a bracket is not closed")
    return at + 1


class _Parser:
    def __init__(self, script: Text, at: int = 0) -> None:
        self._text, self._source, self._at = script, script.value, at
        self._here_documents: list[str] = []
        self._peeked = (-1, "")

    def substitution(self) -> int:
        """Past the bracket that closes it."""
        self._until(")")
        return self._at

    def block(self, *ends: str) -> list[Statement]:
        """Up to one of `ends`, which is left to be taken."""
        statements: list[Statement] = []
        while (token := self._skip("\n", ";")) not in _ENDS:
            statement = self._list()
            statements.append(Group([statement], subshell=True, background=True) if self._takes("&") else statement)
        if token not in ends:
            raise ShellSyntaxError(self._text, self._at, f"{token!r} is unexpected" if token else f"no {ends[-1]!r}")
        if not statements and token in ("elif", "else", "fi", "done", "}"):
            raise ShellSyntaxError(self._text, self._at, f"a command is missing before {token!r}")
        return statements

    def _peek(self) -> str:
        """The next operator or word, as written."""
        if self._peeked[0] != self._at:
            token = self._scan()
            self._peeked = (self._at, token)
        return self._peeked[1]

    def _scan(self) -> str:
        source = self._source
        if blank := _BLANK.match(source, self._at):
            self._at = blank.end()
        if found := _REDIRECTION.match(source, self._at) or _OPERATOR.match(source, self._at):
            return found[0]
        end = self._at
        while end < len(source) and not source.startswith("\r\n", end):
            if source[end] in " \t\n;&|()" or (source[end] in "<>" and source[end + 1 : end + 2] != "("):
                break
            end = piece_end(self._text, end)
        # A continuation right behind a word is no part of it.
        return re.sub(r"(?<!\\)(\\\r?\n)+\Z", "", source[self._at : end])

    def _take(self) -> Text:
        token = self._peek()
        start, self._at = self._at, self._at + len(token)
        while token == "\n" and self._here_documents:
            last = re.compile(rf"^\t*{re.escape(self._here_documents.pop(0))}\r?(\n|\Z)", re.MULTILINE)
            self._at = found.end() if (found := last.search(self._source, self._at)) else len(self._source)
        return self._text[start : start + len(token)]

    def _takes(self, *tokens: str) -> bool:
        return self._peek() in tokens and bool(self._take())

    def _skip(self, *tokens: str) -> str:
        while self._takes(*tokens):
            pass
        return self._peek()

    def _until(self, end: str) -> list[Statement]:
        body = self.block(end)
        self._take()
        return body

    def _list(self) -> Statement:
        statement = self._pipeline()
        while (operator := self._peek()) in ("&&", "||"):
            self._take()
            self._skip("\n")
            rest = [self._pipeline()]
            statement = If([statement], rest, []) if operator == "&&" else If([statement], [], rest)
        return statement

    def _pipeline(self) -> Statement:
        if self._takes("!"):
            return Group([self._pipeline()], negated=True)
        commands = [self._command()]
        while self._takes("|", "|&"):
            self._skip("\n")
            commands.append(self._command())
        return commands[0] if len(commands) == 1 else Group([Group([each], subshell=True) for each in commands])

    def _command(self) -> Statement:
        statement = self._compound()
        if statement is None:
            return self._simple()
        while self._redirection():
            pass
        return statement

    def _compound(self) -> Statement | None:
        token = self._peek()
        if self._source.startswith("((", self._at):
            start, self._at = self._at, _bracket_end(self._text, self._at)
            return Simple([Text.plain("let"), Text.plain("'") + self._text[start : self._at] + Text.plain("'")])
        if self._takes("(", "{"):
            return Group(self._until(_CLOSERS[token]), subshell=token == "(")
        if self._takes("if"):
            return self._if()
        if self._takes("for", "select", "while", "until"):
            return self._loop(token)
        if self._takes("case"):
            return self._case()
        if token == "[[":
            words = [self._take()]
            while words[-1].value not in ("]]", ""):
                words.append(self._take())
            return Simple(words)
        keyword = self._takes("function")
        name = self._peek()
        parentheses = _PARENTHESES.match(self._source, self._at + len(name))
        if not keyword and not (parentheses and re.fullmatch(r"[\w:.-]+", name)):
            return None
        self._at = parentheses.end() if parentheses else self._at + len(name)
        self._skip("\n")
        return Function(name, self._command())

    def _if(self) -> If:
        condition, then = self._until("then"), self.block("elif", "else", "fi")
        ending = self._take().value
        return If(condition, then, [self._if()] if ending == "elif" else self._until("fi") if ending == "else" else [])

    def _loop(self, keyword: str) -> Loop:
        start, variable, condition = self._at, None, []
        if keyword in ("while", "until"):
            condition = self.block("do")
        else:
            variable = self._take()
            while self._peek() not in ("do", ""):
                self._take()
        head = self._text[start : self._at]
        self._take()
        return Loop(head, variable, [*condition, *self._until("done")])

    def _case(self) -> Case:
        case = Case(self._take(), [])
        self._skip("\n", "in")
        while self._skip("\n", ";;", ";&", ";;&", "(") != "esac":
            patterns = [self._take()]
            while self._takes("|"):
                patterns.append(self._take())
            if not self._takes(")"):
                raise ShellSyntaxError(self._text, self._at, "a pattern has no ')'")
            case.branches.append((patterns, self.block(";;", ";&", ";;&", "esac")))
        self._take()
        return case

    def _redirection(self) -> bool:
        self._peek()
        found = _REDIRECTION.match(self._source, self._at)
        if found:
            self._take()
            target = self._take().value
            if found[0].lstrip("0123456789") in ("<<", "<<-"):
                self._here_documents.append(re.sub(r"""['"\\]""", "", target))
        return bool(found)

    def _simple(self) -> Simple:
        simple, start = Simple([]), self._at
        while True:
            if self._redirection():
                continue
            if not (token := self._peek()) or _OPERATOR.fullmatch(token):
                break
            is_array = _ARRAY.match(self._source, self._at)
            simple.words.append(self._take())
            if is_array:
                self._take()
                items = simple.arrays[len(simple.words) - 1] = []
                while self._skip("\n") not in (")", ""):
                    items.append(self._take())
                if not self._takes(")"):
                    raise ShellSyntaxError(self._text, start, "a bracket is not closed")
        if self._at == start:
            raise ShellSyntaxError(self._text, start, f"{token!r} is unexpected" if token else "a command is missing")
        return simple
