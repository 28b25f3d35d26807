"""Takes secrets out of log lines, arguments, settings and the environment."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from ahocorasick_rs import AhoCorasick, MatchKind

PLACEHOLDER = "<redacted>"

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:(?:api|access|secret|private|account|auth|license|master|admin)_?keys?(?:_id)?|watermark_(?:key\w*|config)"
    r"|token|secrets?|passphrase|credentials?|authorization|cookie|connection_string|otlp_\w*headers"
    r"|(?:storage_backend_extra|external_linker)_config)$"
    r"|(?:passw(?:or)?d|apikey|authtoken)$|_(?:pass|pwd)$"
)
# In an engine's log most tokens are the model's.
_MODEL_TOKEN = re.compile(
    r"(?:^|_)(?:[be]os|pad|unk|sep|cls|mask|stop|start|end|first|last|next|new|cached|pending|per|max|min|num|special"
    r"|image|video|audio|draft|think|bonus|swa|full|input|output|prefill|decode|unexpected|one|single|multi)_token$"
    r"|^max_"
)
_SECRET_VARIABLE = re.compile(r"[A-Z0-9_]+_(?:KEY|PAT|DSN)")
_SECRET_FLAGS = (
    *("api_key", "admin_api_key", "auth", "hf_token"),
    *("ssl_keyfile_password", "hicache_storage_backend_extra_config"),
)
# The engines take any unambiguous start of a flag. These starts are flags in their own right, or of other programs.
_OTHER_FLAGS = re.compile(r"a|ad|aut?|api|h|hf|hi.{0,22}|s.{0,10}")

_NAMED = re.compile(
    r"""(?<![\w#.-])(?:(?P<flag>--[A-Za-z][\w.-]{0,80})(?:=|\\?["']?,? +)"""
    r"""|(?:-e(?=[A-Z]))?(?P<name>[A-Za-z_][\w.-]{0,80})(?:\\{0,3}["'])?(?P<sign> ?= ?|: *))"""
)
_QUOTED = r"""\\+["'].*?(?:\\+["']|$)|[bf]?'(?:[^'\\]|\\.)*(?:'|\\?$)|[bf]?"(?:[^"\\]|\\.)*(?:"|\\?$)"""
_STRING = re.compile(_QUOTED)
_NESTING = re.compile(rf"{_QUOTED}|[\[\](){{}}]")
_WORD = re.compile(rf"(?:(?i:bearer|basic|token) +)?(?:{re.escape(PLACEHOLDER)}|\\.|[^\s'\"\\,)}}&]|[,)}}&](?=\w))+")
_NOTHING = re.compile(r"(?:None|null|token|[Tt]rue|[Ff]alse|''|\"\"|\[\]|\{\}|\$\{?\w+\}?)(?![^\s,)}\]'\"])")
_NEXT_VALUE = re.compile(r"""(?:["']?,(?= ["']))? +(?!["']?[-|&;>#\\]|\d>)""")
_RECOGNISABLE = re.compile(
    r"(?<=://)[^\s/@'\"]{1,512}(?:@[^\s/@'\"]{1,512})*(?=@)"
    r"|(?<=[Bb]earer )(?![a-z]+\b(?![-.~+/=]))[\w.~+/=-]+"
    r"|(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{16,}|sk-[\w-]{16,}|gh[pousr]_\w{20,}|nvapi-[\w-]{20,}|AKIA[A-Z0-9]{16})"
    r"|(?:(?<=[?&]sig=)|(?<=[?&-]Signature=))[^\s&'\"]+"
)

# Few lines hold a secret, and looking for these words is far cheaper than the patterns above.
_COUNTS = ("#token:", "#new-token:", "#cached-token:", "#pending-token:", "#full token:", "#swa token:")
_WORDS = "key secret pass pwd credential authoriz cookie connection headers _config -config _pat _dsn bearer hf_ sk-"
_MARKS = "@ --a --hf --hi ghp_ gho_ ghu_ ghs_ ghr_ nvapi- akia sig= signature= token= token: token' token\" token\\"
_HINTS = AhoCorasick(
    [*_COUNTS, *_WORDS.split(), *_MARKS.split(), "-token ", "_token ", "token ="], matchkind=MatchKind.LeftmostLongest
)

_MEMORY_VARIABLE = re.compile(
    r"(?:CUDA|HIP|ROCR|NVIDIA)_VISIBLE_DEVICES|CUDA_(?:DEVICE_ORDER|MODULE_LOADING|MPS_PINNED_DEVICE_MEM_LIMIT)"
    r"|PYTORCH_\w*ALLOC_CONF|MAX_JOBS|(?:FLASHINFER_)?NVCC_THREADS|NCCL_(?:SHM_DISABLE|CUMEM_ENABLE|NVLS_ENABLE)"
    r"|VLLM_(?:USE_V1|USE_V2_MODEL_RUNNER|ENABLE_STARTUP_PLAN|MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS|TARGET_DEVICE"
    r"|FLASHINFER_WORKSPACE_BUFFER_SIZE|FUSED_MOE_CHUNK_SIZE|CPU_KVCACHE_SPACE|ATTENTION_BACKEND"
    r"|ALLOW_LONG_MAX_MODEL_LEN|WSL2_ENABLE_PIN_MEMORY)"
    r"|SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"
    r"|SGLANG_(?:ENABLE_(?:EMBED_REPLICATION|POST_CAPTURE_KV_SIZING|SPEC_V2|TP_MEMORY_INBALANCE_CHECK)|USE_CPU_ENGINE"
    r"|FLASHINFER_WORKSPACE_SIZE|MM_FEATURE_CACHE_MB|SYMM_MEM_PREALLOC_GB_SIZE|VLM_CACHE_SIZE_MB)"
)


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Whether a setting, a variable or a flag (given with its dashes) holds a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name.lstrip("-")).lower()
    if _SECRET_NAME.search(words):
        return not _MODEL_TOKEN.search(words)
    if name.startswith("--"):
        return bool(words) and not _OTHER_FLAGS.fullmatch(words) and any(f.startswith(words) for f in _SECRET_FLAGS)
    return bool(_SECRET_VARIABLE.fullmatch(name))


def redact_line(text: str) -> str:
    hints = _HINTS.find_matches_as_indexes(text.encode("ascii", "replace").decode().lower())
    if all(index < len(_COUNTS) for index, _, _ in hints):
        return text
    parts, done = [], 0
    for named in _NAMED.finditer(text):
        if named.start() < done or not is_secret(named["flag"] or named["name"]) or _is_prose(named):
            continue
        for start, end in _values(text, named):
            parts += [text[done:start], _placeholder_for(text[start:end])]
            done = end
    return _RECOGNISABLE.sub(PLACEHOLDER, "".join(parts) + text[done:])


def redact_argv(argv: Sequence[str]) -> tuple[str, ...]:
    words: list[str] = []
    flag = ""  # the secret flag whose values come next
    for word in argv:
        name, equals, value = word.partition("=")
        if flag and not word.startswith("--") and not (words[-1] == PLACEHOLDER and word.startswith("-")):
            words.append(PLACEHOLDER)
            flag = flag if _takes_several(flag) else ""
        elif value and re.fullmatch(r"[\w.-]+", name) and is_secret(name) and not _is_script(word):
            words.append(f"{name}={PLACEHOLDER}")
            flag = ""
        else:
            words.append(redact_line(word))
            flag = word if not equals and re.fullmatch(r"--[\w.-]+", word) and is_secret(word) else ""
    return tuple(words)


def redact_mapping(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _redact_value(str(key), value) for key, value in mapping.items()}


def allowed_env(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that bear on memory."""
    return {name: redact_line(value) for name, value in environ.items() if _MEMORY_VARIABLE.fullmatch(name)}


def _redact_value(key: str, value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if is_secret(key):
        return PLACEHOLDER
    if isinstance(value, Mapping):
        return redact_mapping(value)
    if isinstance(value, list | tuple):
        return [_redact_value("", item) for item in value]
    return redact_line(value) if isinstance(value, str) else value


def _is_script(word: str) -> bool:
    """`HF_TOKEN=x vllm serve ...`, as given to `bash -c`, and not one assignment."""
    return not word.startswith("-") and bool(re.search(r"\s(?:\S*/)?(?:vllm|sglang|python[\d.]*|exec|uv)\s", word))


def _takes_several(flag: str) -> bool:
    return "--api-key".startswith(flag.replace("_", "-"))  # vLLM accepts a list of keys


def _is_prose(named: re.Match[str]) -> bool:
    """`#full token: 12` is a count, and `Unexpected token: x` a sentence."""
    if named["name"] != "token" or not named["sign"].startswith(":") or named[0][5] != ":":
        return False
    return not re.match(r"(?=\S*\d)(?=\S*[A-Za-z])[\w.-]{8}", named.string[named.end() : named.end() + 200])


def _values(text: str, named: re.Match[str]) -> list[tuple[int, int]]:
    """Where the value or values after a secret's name stand."""
    spans = []
    start, flag = named.end(), named["flag"]
    spaced = bool(flag) and not named[0].endswith("=")
    if spaced and text[start : start + 3].lstrip("'\"").startswith("--"):
        return []
    while not _NOTHING.match(text, start) and (end := _value_end(text, start)) > start:
        spans.append((start, end))
        gap = _NEXT_VALUE.match(text, end) if spaced and _takes_several(flag) else None
        if not gap:
            break
        start = gap.end()
    return spans


def _value_end(text: str, start: int) -> int:
    if not text.startswith(("[", "(", "{"), start):
        value = _STRING.match(text, start) or _WORD.match(text, start)
        return value.end() if value else start
    depth = 0
    for token in _NESTING.finditer(text, start):
        depth += (token[0] in "[({") - (token[0] in "])}")
        if depth == 0:
            return token.end()
    return len(text)


def _placeholder_for(value: str) -> str:
    """Quoted as the value was, so that a dump or a command keeps its form."""
    quote = re.match(r"""[\[({]*(\\*["'])""", value)
    return f"{quote[1]}{PLACEHOLDER}{quote[1]}" if quote else PLACEHOLDER
