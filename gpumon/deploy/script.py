"""Follows a shell script, or one command, to the engines that it starts.

A condition is decided only where plain variables decide it. Otherwise both branches are followed, and a variable that
they leave with different values is unknown from there on.
"""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase

from gpumon.deploy import shell_syntax as syntax
from gpumon.deploy.programs import Programs
from gpumon.deploy.reader import Reader
from gpumon.deploy.service import Image, Service, Word
from gpumon.deploy.shell_syntax import Statement
from gpumon.deploy.shell_words import Scope, Value
from gpumon.deploy.text import Text

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^\]]*\])?(\+?)=", re.ASCII)
_DECLARES = ("export", "declare", "typeset", "local", "readonly")
_COMPUTES = ("read", "mapfile", "readarray", "getopts", "let")
_OVER_ARGUMENTS = re.compile(r"\$#|\$\{?[@1]|getopts|\A\s*\w+\s*;?\s*\Z")
_ENV_FILE = re.compile(r"\$\((?:cat|grep|sed|xargs)\b.*?([\w./-]*\.env[\w.]*)")  # export $(cat .env | xargs)
_SETS_UP_THE_SHELL = re.compile(r"(activate|conda\.sh|rc|profile)$|^/etc/profile")
_DEEPEST = 8


def run_command(
    reader: Reader, words: Sequence[Word], env: Mapping[str, Text], directory: str, image: Image | None = None
) -> list[Service]:
    return Programs(reader, run_script, image).run(words, env, directory)


def run_script(programs: Programs, script: Text, scope: Scope) -> list[Service]:
    scope.conditional = programs.reader.conditional
    shell = _Shell(programs, scope)
    shell.block(syntax.parse(script))
    if not shell.services and any(each.engine in script.value for each in programs.reader.known):
        # The call is computed, as in `"$1"`.
        for name in list(shell.functions):
            shell.call(name, ())
    return shell.services


class _Shell:
    def __init__(self, programs: Programs, scope: Scope) -> None:
        self._programs, self._reader, self._scope = programs, programs.reader, scope
        self.services: list[Service] = []
        self.functions: dict[str, Statement] = {}
        self._calls: list[str] = []
        self._locals: dict[str, Value | None] = {}  # what they hide
        self._returns: list[Scope] = []
        self._conditions = self._doubts = 0  # how many enclose the statement, and how many of those are undecided
        self._exports_all = self._background = self._replaced = False
        self._company: str | None = None  # an engine has been left running
        self._environment = ""  # the folder of the virtual environment's programs

    def block(self, statements: Sequence[Statement]) -> bool | None:
        """Whether it succeeds, where that is known."""
        status: bool | None = True
        for statement in statements:
            self._reader.step()
            status = None if self._replaced else self._statement(statement)
        return status

    def call(self, name: str, arguments: Sequence[Word]) -> None:
        if name in self._calls or len(self._calls) > _DEEPEST:
            return
        outer = self._scope.arguments, self._locals, self._returns
        self._scope.arguments, self._locals, self._returns = tuple(arguments), {}, []
        self._calls.append(name)
        self.block([self.functions[name]])
        self._calls.pop()
        self._scope = _merged([self._scope, *self._returns])
        for variable, hidden in self._locals.items():
            self._scope.variables.pop(variable, None)
            self._scope.variables |= {} if hidden is None else {variable: hidden}
        self._scope.arguments, self._locals, self._returns = outer

    def _statement(self, statement: Statement) -> bool | None:
        match statement:
            case syntax.Simple():
                return self._simple(statement)
            case syntax.Group():
                return self._group(statement)
            case syntax.If():
                holds = self.block(statement.condition)
                if holds is not None:
                    branch = statement.then if holds else statement.otherwise
                    return self._conditional(branch) if branch else holds
                # What follows `cd there &&` is meant to run.
                self._either([statement.then] if _is_step(statement) else [statement.then, statement.otherwise])
            case syntax.Loop() if self._scope.arguments or not _OVER_ARGUMENTS.search(_head(statement)):
                if statement.variable:
                    self._scope.variables[statement.variable.value] = _computed(statement.variable)
                self._either([statement.body, []])
            case syntax.Case():
                self._case(statement)
            case syntax.Function():
                self.functions[statement.name] = statement.body
        return None

    def _group(self, group: syntax.Group) -> bool | None:
        outer, was = self._scope, (self._background, self._replaced)
        self._scope = outer.copy() if group.subshell else outer
        self._background |= group.background
        status = self.block(group.body)
        if group.subshell:
            self._scope, (self._background, self._replaced) = outer, was
        return None if status is None else status != group.negated

    def _case(self, case: syntax.Case) -> None:
        word = self._scope.value(case.word).here
        for patterns, body in case.branches if word and word.known else ():
            if any(fnmatchcase(word.value, self._scope.value(pattern).value) for pattern in patterns):
                self._conditional(body)
                return
        if not (word and word.known):
            self._either([*(body for _, body in case.branches), []])

    def _conditional(self, body: Sequence[Statement]) -> bool | None:
        self._conditions += 1
        status = self.block(body)
        self._conditions -= 1
        return status

    def _either(self, branches: Sequence[Sequence[Statement]]) -> None:
        before, company, ends = self._scope, self._company, []
        self._doubts += 1
        for branch in branches:
            self._scope, self._company = before.copy(), company
            self._conditional(branch)
            ends.append((self._scope, self._company, _leaves(branch)))
        self._doubts -= 1
        self._scope = _merged([scope for scope, _, leaves in ends if not leaves] or [before])
        self._company = next((each for _, each, _ in ends if each), None)

    def _simple(self, simple: syntax.Simple) -> bool | None:
        written = simple.words
        count = next((at for at, word in enumerate(written) if not _ASSIGNMENT.match(word.value)), len(written))
        if count == len(written) or written[count].value in _DECLARES:
            self._declare(simple, written[count].value if written[count:] else "")
            return True
        if written[count].value == "[[":
            return self._test([self._scope.value(word) for word in written[count + 1 : -1]])
        words = self._scope.words(written[count:])
        name, rest = (words[0].text.value, words[1:]) if words else (":", [])
        if name in self.functions:
            self.call(name, rest)
        elif name in ("[", "test"):
            return self._test([word.text for word in rest[: -1 if name == "[" else None]])
        elif name in (":", "true", "false"):
            return name != "false"
        elif builtin := self._builtin(name):
            builtin(rest)
        else:
            scope = self._scope.copy()
            for word in written[:count]:
                scope.exported.add(_assign(scope, word, None))
            self._start(words, scope, written[0])
        return None

    def _start(self, words: list[Word], scope: Scope, first: Text) -> None:
        found = self._programs.run(words, scope.env, scope.directory, first, self._environment)
        for service in found:
            service.machine = service.machine or self._company or f"after {len(self.services)} in {scope.script}"
            if self._background or (service.image and "-d" in service.image.options):
                self._company = service.machine
        self.services += found
        self._replaced = bool(found) and words[0].text.value == "exec" and not self._doubts

    def _declare(self, simple: syntax.Simple, keyword: str) -> None:
        options = "".join(word.value for word in simple.words if word.value.startswith("-"))
        for at, word in enumerate(simple.words):
            assignment = _ASSIGNMENT.match(word.value)
            name = assignment[1] if assignment else word.value
            if keyword == "local":
                self._locals.setdefault(name, self._scope.variables.get(name))
            if assignment:
                items = simple.arrays.get(at)
                _assign(self._scope, word, items)
                if self._conditions:
                    self._reader.conditional += [span for each in (word, *(items or ())) for span in each.spans[-1:]]
            elif keyword == "export" and (env_file := _ENV_FILE.search(word.value)):
                exported_all, self._exports_all = self._exports_all, True
                self._source([Word(Text.plain(env_file[1]))])
                self._exports_all = exported_all
            if keyword == "export" or "x" in options or self._exports_all:
                self._scope.exported.add(name)

    def _builtin(self, name: str) -> Callable[[Sequence[Word]], None] | None:
        builtins = {"source": self._source, ".": self._source, "cd": self._cd, "pushd": self._cd, "eval": self._eval}
        builtins |= {"set": self._set, "unset": self._unset, "shift": self._shift, "return": self._return}
        return self._compute if name in _COMPUTES else self._printf if name == "printf" else builtins.get(name)

    def _source(self, words: Sequence[Word]) -> None:
        path = words[0].text if words else Text()
        if path.known and path.value.endswith("/bin/activate"):
            self._environment = posixpath.join(self._scope.directory, posixpath.dirname(path.value))
        elif not _SETS_UP_THE_SHELL.search(path.value) and path.value not in self._calls:
            text = self._programs.open(path, self._scope.directory)
            if text and len(self._calls) <= _DEEPEST:
                self._reader.variable_files.update(span.file for span in text.spans)
                self._calls.append(path.value)
                conditions, self._conditions = self._conditions, 0  # `[ -f .env ] && source .env` is no condition on it
                self.block(syntax.parse(text))
                self._conditions = conditions
                self._calls.pop()

    def _cd(self, words: Sequence[Word]) -> None:
        if words:
            self._scope.directory = posixpath.normpath(posixpath.join(self._scope.directory, words[-1].text.value))

    def _eval(self, words: Sequence[Word]) -> None:
        if "eval" not in self._calls:
            self._calls.append("eval")
            self.block(syntax.parse(Text.join(piece for word in words for piece in (word.text, Text.plain(" ")))))
            self._calls.pop()

    def _set(self, words: Sequence[Word]) -> None:
        options = [word.text.value for word in words]
        if options[:1] == ["--"]:
            self._scope.arguments = tuple(words[1:])
        elif options and (re.fullmatch(r"[-+]\w*a\w*", options[0]) or "allexport" in options):
            self._exports_all = options[0].startswith("-")

    def _unset(self, words: Sequence[Word]) -> None:
        for word in words:
            self._scope.variables.pop(word.text.value, None)

    def _shift(self, words: Sequence[Word]) -> None:
        count = words[0].text.value if words else "1"
        self._scope.arguments = self._scope.arguments[int(count) if re.fullmatch(r"[0-9]{1,4}", count) else 1 :]

    def _return(self, words: Sequence[Word]) -> None:
        self._returns.append(self._scope.copy())

    def _compute(self, words: Sequence[Word]) -> None:
        for word in words:
            for found in re.finditer(r"^\w+$|\w+(?=\s*(?:[-+*/]?=(?!=)|\+\+|--))", word.text.value):
                self._scope.variables[found[0]] = _computed(word.text[found.start() : found.end()])

    def _printf(self, words: Sequence[Word]) -> None:
        if words and words[0].text.value == "-v":
            self._compute(words[1:2])

    def _test(self, operands: Sequence[Text]) -> bool | None:
        if not all(each.here.known for each in operands):
            return None
        match [each.here.value for each in operands]:
            case ["!", *_]:
                return None if (holds := self._test(operands[1:])) is None else not holds
            case [value] | ["-n", value]:
                return bool(value)
            case ["-z", value]:
                return not value
            case ["-f" | "-e" | "-r", path] if re.search(r"\.env|\.(sh|conf)$", path):
                return self._programs.open(operands[1], self._scope.directory) is not None
            case [left, "=" | "==" | "!=" as operator, right] if not re.search(r"[*?\[]", right):
                return (left == right) != (operator == "!=")
            case [left, "-eq" | "-ne" | "-gt" | "-lt" | "-ge" | "-le" as operator, right]:
                if re.fullmatch(r"[0-9]{1,18} [0-9]{1,18}", f"{left} {right}"):
                    return bool(getattr(int(left), f"__{operator[1:]}__")(int(right)))
        return None


def _assign(scope: Scope, word: Text, items: Sequence[Text] | None) -> str:
    parts = _ASSIGNMENT.match(word.value)
    assert parts
    name, old = parts[1], scope.variables.get(parts[1]) if parts[3] else None
    if parts[2] or (items is None and isinstance(old, tuple)):
        scope.variables[name] = _computed(word[: len(name)])
    elif items is not None:
        earlier = (Word(old),) if isinstance(old, Text) else old or ()
        scope.variables[name] = (*earlier, *scope.words(items))
    else:
        scope.variables[name] = (old if isinstance(old, Text) else Text()) + scope.value(word[parts.end() :])
    return name


def _computed(name: Text) -> Text:
    unknown = name.unknown()
    return Text(unknown.value, (unknown.origins[0]._replace(written=f"${name}"),))


def _head(loop: syntax.Loop) -> str:
    """`while true` is no loop over the arguments, though `for word` is."""
    return loop.head.value if loop.variable else loop.head.value + " ."


def _is_step(statement: syntax.If) -> bool:
    """`a && b`, where `a` is a command that does something rather than a test."""
    last = statement.condition[-1] if statement.condition else None
    while isinstance(last, syntax.If) and not last.otherwise and last.then:
        last = last.then[-1]
    program = last.words[0].value if isinstance(last, syntax.Simple) and last.words else ""
    return not statement.otherwise and program in ("cd", "source", ".", "mkdir", "pip", "pip3", "apt-get", "conda")


def _leaves(branch: Sequence[Statement]) -> bool:
    last = branch[-1] if branch else None
    return isinstance(last, syntax.Simple) and [word.value for word in last.words[:1]] in (["exit"], ["exec"])


def _merged(scopes: Sequence[Scope]) -> Scope:
    merged = scopes[0].copy()
    for other in scopes[1:]:
        merged.exported |= other.exported
        for name in {*merged.variables, *other.variables}:
            one, two = merged.variables.get(name), other.variables.get(name)
            if one is not two and one != two:
                merged.variables[name] = _common(name, one, two)
    return merged


def _common(name: str, one: Value | None, two: Value | None) -> Value:
    """What was added under a condition is unknown; what was there before it stays."""
    longer = max(one or Text(), two or Text(), key=len)
    last = longer if isinstance(longer, Text) else longer[-1].text
    unknown = last[-1:].unknown("depends on a condition")
    doubt = Text(unknown.value, (unknown.origins[0]._replace(written=f"${name}"),))
    if isinstance(one, tuple) or isinstance(two, tuple):
        pairs = zip(*(each if isinstance(each, tuple) else () for each in (one, two)), strict=False)
        return (*(word for word, other in pairs if word == other), Word(doubt))
    shorter = min(one or Text(), two or Text(), key=len)
    if isinstance(longer, Text) and shorter and longer.value.startswith(shorter.value + " "):
        return shorter + Text.plain(" ") + doubt
    return doubt
