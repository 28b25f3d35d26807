"""Takes secrets out of log lines, arguments, settings and the environment."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from ahocorasick_rs import AhoCorasick, MatchKind

from gpumon.decode.conventions import conventions
from gpumon.decode.secret_names import is_secret as is_secret
from gpumon.decode.secret_names import secret_hints, takes_several

PLACEHOLDER = "<redacted>"

# The patterns are compiled on first use, since few logs hold a secret.
_GAP = r"(?:[ \t]|\\\r?\n|\\\\n)"  # a blank, or a shell's line continuation
_CLOSE = r"""(?:""|&quot;|\\u0022|\\{0,3}["'`]|\*\*)?"""  # a table doubles its quotes
_OTHER_FIELD = rf"""(?:{_CLOSE}(?i:type|kind){_CLOSE} *[:=] *{_CLOSE}\w+{_CLOSE},?\s*)?"""
_NAME = r"(?:(?i:api|access|secret|auth|private|license|hf) (?=(?i:key|token)))?[A-Za-z_][\w.-]{0,80}"
_NAMED = (
    rf"(?:(?<![\w#.-])(?!u0022)|(?<=\\u0022))"
    rf"(?:(?P<flag>--[A-Za-z][\w.-]{{0,80}})(?:=(?:\\\n)?|{_CLOSE}(?:,\s*|{_GAP}+|\n *- +))"
    rf"|(?:-e(?=[A-Z]))?(?P<name>{_NAME}){_CLOSE}"
    rf"""(?:(?P<entry>[,;]?\s*{_OTHER_FIELD}{_CLOSE}(?i:value){_CLOSE} *[:=] *)"""  # {"name": "HF_TOKEN", "value": ...}
    r"|(?P<sign>\]?(?:: *str)?[ \t]*(?::=|[-=]>|=(?!=))(?:[ \t]+(?![\w.-]+=[^=\s]|--)|\\\n)?|:-"
    r"|\]?[ \t]*:(?:\*\*)?[ \t]*|%3D|>(?=[^<>]+</))"
    r"""|(?P<loose>, *(?=\\*b?["'])| *[|│] *| +(?:(?:is|was|to|provided|used):? +)*)))"""
)
_VALUE_FIRST = (
    rf"""\b(?i:value){_CLOSE} *[:=] *(?P<value>\\*["'][^"']*["']|[^\s,]+),?\s*{_CLOSE}(?i:name|key){_CLOSE} *[:=] *"""
    rf"{_CLOSE}(?P<name>[\w.-]+)"
)
_QUOTED = (
    r"""'"'"'.*?(?:'"'"'|$)|'\\''.*?(?:'\\''|$)"""  # quotes inside a shell's quotes
    r'|""(?=[\w<]).*?(?:""|$)|\\u0022.*?(?:\\u0022|$)'
    r"""|\\+["'].*?(?:\\+["']|$)|[bf$]?'(?:[^'\\]|\\.)*(?:'|\\?$)|[bf]?"(?:[^"\\]|\\.)*(?:"|\\?$)"""
)
_NESTING = rf"{_QUOTED}|[\[\](){{}}]"
_WORD = rf"(?:{re.escape(PLACEHOLDER)}|\\.|(?!</)[^\s'\"\\,)}}&]|[,)}}&](?=\w))+"
_SCHEME = r"(?i:bearer|basic|token) +"
_NOTHING = r"(?:None|null|token|[Tt]rue|[Ff]alse|''|\"\"|\[\]|\{\}|\$\{?\w+\}?)(?![^\s,)}\]'\"])"
_SWITCHES = ("true", "True", "false", "False")
_NEXT_VALUE = rf"""(?:["']?, *(?=["'])|{_GAP}+)(?!["']?[-|&;>#\\\s]|\d>)"""
_UNLIKE_A_WORD = r"""\\*b?["']?(?![/$<]|\w+[=(])(?:(?=[\w.+/-]*\d)(?=[\w.+/-]*[A-Za-z])[\w.+/-]{6}|[A-Za-z]{20})"""
_RECOGNISABLE = (
    r"(?<=://)[^\s/@'\"]{1,512}(?:@[^\s/@'\"]{1,512})*(?=@)"
    r"|(?<=(?i:bearer) )(?![a-z]+\b(?![-.~+/=]))[\w.~+/=-]+"
    r"|(?<![A-Za-z0-9])(?:(?:hf|api_org)_[A-Za-z0-9]{16,}|sk-[\w-]{16,}|(?:gh[pousr]|github_pat|dckr_pat|wandb_v1)_[\w-]{16,}"
    r"|(?:nvapi|glpat|xox[abpr]|pypi-AgE)[\w-]{18,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|(?:(?<=[?&]sig=)|(?<=[?&]key=)|(?<=[?&-]Signature=))[^\s&'\"]+"
    r"|(?<=PRIVATE KEY-----)(?:[\w+/=\s]|\\+n){16,}"
)
# Programs whose options for a password say nothing by their names. Each pattern ends where the password begins.
_BETWEEN = rf"""(?:["']?,? *|{_GAP}+|=)["']?"""
_PASSWORD_OPTION = (
    rf"""(?:\bcurl\b(?:[^|;\n]|\\\n){{0,500}}?[\s"'](?:-[A-Za-z]{{0,4}}[uU]|--(?:proxy-)?user){_BETWEEN}[^\s:'"]*:"""
    rf"""|\b(?:login|sshpass)\b[^|;\n]{{0,200}}?[\s"']-p{_BETWEEN}"""
    r"""|\bwandb login +|\blogin\(["']|auth=\(["'][^"']*["'], *["'])"""
    r"""(?P<value>(?![-$])[^\s'"]+)"""
)

# Few lines hold a secret, and looking for these words is far cheaper than the patterns above.
_HARMLESS = (
    *("#token:", "#new-token:", "#cached-token:", "#pending-token:", "#full token:", "#swa token:"),
    *("tokens", "tokeniz", "token usage", "token/s"),
)
_HINTS = (
    "key token secret pass pwd credential auth cookie connection headers _config -config _pat _dsn _jwt bearer @ curl "
    "login hf_ api_org sk- ghp_ gho_ ghu_ ghs_ ghr_ wandb_ nvapi- glpat xox pypi- akia asia aiza ya29. eyj sig= "
    "signature= use_wandb use-wandb"
)
_MEMORY_VARIABLE = (
    r"(?:CUDA|HIP|ROCR|NVIDIA)_VISIBLE_DEVICES|CUDA_(?:DEVICE_ORDER|MODULE_LOADING|MPS_PINNED_DEVICE_MEM_LIMIT)"
    r"|PYTORCH_\w*ALLOC_CONF|MAX_JOBS|(?:FLASHINFER_)?NVCC_THREADS|NCCL_(?:SHM_DISABLE|CUMEM_ENABLE|NVLS_ENABLE)"
)


def redact_line(text: str) -> str:
    hints = _hints().find_matches_as_indexes(text.encode("ascii", "replace").decode().lower())
    if all(index < len(_HARMLESS) for index, _, _ in hints):
        return text
    parts, done = [], 0
    for start, end in sorted(_secret_spans(text)):
        if start >= done:
            parts += [text[done:start], _placeholder_for(text[start:end])]
        done = max(done, end)
    return re.sub(_RECOGNISABLE, PLACEHOLDER, "".join(parts) + text[done:])


def redact_argv(argv: Sequence[str]) -> tuple[str, ...]:
    words: list[str] = []
    flag = ""  # the secret flag whose values come next
    for word in argv:
        name, equals, value = word.partition("=")
        if flag and word in _SWITCHES and not takes_several(flag):
            flag = ""
        if flag and not word.startswith("--") and not (words[-1] == PLACEHOLDER and word.startswith("-")):
            words.append(PLACEHOLDER)
            flag = flag if takes_several(flag) else ""
        elif (
            value not in ("", *_SWITCHES)
            and re.fullmatch(r"[\w.-]+", name)
            and is_secret(name)
            and not _is_script(word)
        ):
            words.append(f"{name}={PLACEHOLDER}")
            flag = ""
        else:
            words.append(_redact_option(words, word))
            flag = word if not equals and re.fullmatch(r"--[\w.-]+", word) and is_secret(word) else ""
    return tuple(words)


def redact_mapping(mapping: Mapping[str, Any]) -> dict[str, Any]:
    names = {"value": mapping.get("name")}  # as Kubernetes lists variables
    return {key: _redact_value(str(names.get(key) or key), value) for key, value in mapping.items()}


def allowed_env(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that bear on memory."""
    wanted = re.compile("|".join([_MEMORY_VARIABLE, *(engine.variables for engine in conventions())]))
    return {name: redact_line(value) for name, value in environ.items() if wanted.fullmatch(name)}


@cache
def _hints() -> AhoCorasick:
    return AhoCorasick([*_HARMLESS, *_HINTS.split(), *secret_hints()], matchkind=MatchKind.LeftmostLongest)


def _redact_option(before: Sequence[str], word: str) -> str:
    """A word that may be a password because of the program and the option before it."""
    program = next((each for each in before if re.fullmatch(r"(?:\S*/)?(?:curl|login|sshpass)", each)), None)
    if program is None or " " in word:
        return redact_line(word)
    lead = f"{program} {before[-1]} " if re.fullmatch(r"-[\w-]+", before[-1]) else f"{program} "
    redacted = redact_line(lead + word)
    return redacted.removeprefix(lead) if redacted.startswith(lead) else PLACEHOLDER


def _redact_value(key: str, value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if is_secret(key):
        return PLACEHOLDER
    if isinstance(value, Mapping):
        return redact_mapping(value)
    if isinstance(value, list | tuple):
        if all(isinstance(item, str) for item in value):
            return list(redact_argv(value))
        return [_redact_value("", item) for item in value]
    return redact_line(value) if isinstance(value, str) else value


def _is_script(word: str) -> bool:
    """`HF_TOKEN=x python serve.py`, as given to `bash -c`, and not one assignment."""
    programs = "|".join(engine.program for engine in conventions())
    return not word.startswith("-") and bool(re.search(rf"\s(?:\S*/)?(?:{programs}|python[\d.]*|exec|uv)\s", word))


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    pattern, at = re.compile(_NAMED), 0
    while named := pattern.search(text, at):
        at = named.end("name" if named["name"] else "flag")
        if is_secret(named["flag"] or named["name"]) and not _is_prose(named):
            for start, at in _values(text, named):
                yield start, at
    if "alue" in text:
        yield from (entry.span("value") for entry in re.finditer(_VALUE_FIRST, text) if is_secret(entry["name"]))
    if any(program in text for program in ("curl", "login", "sshpass", "auth=")):
        yield from (option.span("value") for option in re.finditer(_PASSWORD_OPTION, text))


def _is_prose(named: re.Match[str]) -> bool:
    """`#full token: 12` is a count, and `Unexpected token: x` or `the password is wrong` a sentence."""
    text, after = named.string, named.string[named.end() : named.end() + 200]
    if named["loose"]:
        is_pair = named["loose"][0] == "," and text[: named.start()].endswith(("('", '("', "(b'"))
        is_set = re.search(r"(?:ENV|setenv|set -g?x|setx) $", text[: named.start()][-10:])
        return not (is_pair or is_set or re.match(_UNLIKE_A_WORD, after))
    if named["name"] != "token" or not named[0][5:].lstrip().startswith(":"):
        return False
    return not re.match(r"(?=\S*\d)(?=\S*[A-Za-z])[\w.-]{8}|[A-Za-z_-]{20}", after.lstrip("'\""))


def _values(text: str, named: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Where the value or values after a secret's name stand."""
    start, flag = named.end(), named["flag"]
    spaced = bool(flag) and "=" not in named[0]
    if spaced and text[start : start + 3].lstrip("'\"").startswith("--"):
        return
    name = (flag or named["name"]).lower()
    while not re.compile(_NOTHING).match(text, start) and (end := _value_end(text, start, name)) > start:
        yield start, end
        gap = re.compile(_NEXT_VALUE).match(text, end) if spaced and takes_several(flag) else None
        if not gap:
            break
        start = gap.end()


def _value_end(text: str, start: int, name: str) -> int:
    if not re.compile(r"[\[({]|Secret\w*\(").match(text, start):
        if name.endswith("authorization"):  # a scheme of any name, then the credentials
            word = rf"(?:[A-Za-z][A-Za-z0-9-]* +(?=[^\s-]\S{{3}}))?{_WORD}"
        else:
            word = rf"{_WORD}(?: +[\w.-]+={_WORD})*" if name.endswith("cookie") else rf"(?:{_SCHEME})?{_WORD}"
        value = re.compile(rf"{_QUOTED}|{word}").match(text, start)
        return value.end() if value else start
    depth = 0
    for token in re.compile(_NESTING).finditer(text, start):
        depth += (token[0] in "[({") - (token[0] in "])}")
        if depth == 0:
            return token.end()
    return len(text)


def _placeholder_for(value: str) -> str:
    """Quoted as the value was, so that a dump or a command keeps its form."""
    quote = re.match(r"""[\[({]*('"'"'|'\\''|""(?=[\w<])|\\u0022|\\*["'])""", value)
    return f"{quote[1]}{PLACEHOLDER}{quote[1]}" if quote else PLACEHOLDER
