"""Which settings, variables and flags hold a secret, judging by their names."""

import re
from functools import cache, lru_cache

from gpumon.decode.conventions import conventions

_KEY = r"(?:api|access|secret|private|account|auth|license|master|admin|subscription|encryption|signing)_?keys?"
_LOGIN_TOKEN = r"(?:hf|hub|face|gh|git(?:hub|lab)|api|access|auth|bearer|bot|session|refresh|ngc)_token"
_SECRET = (
    rf"(?:^|_)(?:{_KEY}(?:_id)?|token|secrets?|passphrase|credentials?|authorization|cookie|connection_string"
    r"|otlp_\w*headers)_?\d*$|(?:passw(?:or)?d|apikey|(?:auth|access|api|hf)token)\d*$|_(?:pass|pwd)$"
    r"|_token_(?:read|write|ro|rw|prod|dev|test|staging|old|backup|value)$"
    r"|(?:^|_)wandb_key$|^use_wandb$"  # OpenRLHF takes the key as the value of --use_wandb
    # With a word behind it, unless that says where the secret is or what it is like.
    rf"|(?:^|_)(?:{_KEY}|{_LOGIN_TOKEN}|secret|password)_(?!(?:\w*_)?(?:path|file|dir|name|ref|url|env|var|id|len|length"
    r"|size|count|type|header|enabled|required|set|stdin|ttl|limit|timeout|expiry|cache|mode)s?$)"
)
# In an engine's log most tokens are the model's.
_MODEL_TOKEN = (
    r"(?:^|_)(?:[be]os|pad|unk|sep|cls|mask|stop|start|end|first|last|next|new|cached|pending|per|max|min|num|special"
    r"|image|video|audio|draft|think|bonus|swa|full|input|output|prefill|decode|unexpected|one|single|multi)_token_?\d*$"
    r"|^max_"
)
_SECRET_VARIABLE = r"[A-Z0-9_]+_(?:KEY|PAT|DSN|AUTH|JWT)(?:_?\d+)?"


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Whether a setting, a variable or a flag (given with its dashes) holds a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name.lstrip("-")).lower()
    if _secret_words().search(words):
        return not re.search(_MODEL_TOKEN, words)
    if name.startswith("--"):
        return name == "--auth" or any(_abbreviates(name, flag) for flag in _flags())
    return bool(re.fullmatch(_SECRET_VARIABLE, name))


def takes_several(flag: str) -> bool:
    return any(_abbreviates(flag, whole) for engine in conventions() for whole in engine.lists_of_secrets)


def secret_hints() -> list[str]:
    """Text without which a line holds none of the engines' secret flags, however they are shortened."""
    return [start.replace("-", dash).replace("__", "--") for start in _flags().values() for dash in "-_"]


@cache
def _secret_words() -> re.Pattern[str]:
    return re.compile("|".join([_SECRET, *(rf"(?:^|_)(?:{engine.secret_settings})$" for engine in conventions())]))


def _abbreviates(given: str, flag: str) -> bool:
    """The engines take any unambiguous start of a flag. A shorter one is a flag of its own, or another program's."""
    given = given.replace("_", "-")
    return flag.startswith(given) and given.startswith(_flags()[flag])


@cache
def _flags() -> dict[str, str]:
    return {flag: start for engine in conventions() for flag, start in engine.secret_flags.items()}
