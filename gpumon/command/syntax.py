"""How an engine is launched and how it spells its flags."""

from collections.abc import Mapping
from enum import Enum, auto

from msgspec import Struct


class Kind(Enum):
    """What a flag takes."""

    SWITCH = auto()
    INTEGER = auto()
    AMOUNT = auto()  # an integer that may have a suffix (32k, 64M) or be "auto"
    NUMBER = auto()
    TEXT = auto()
    LIST = auto()
    JSON = auto()


class Syntax(Struct, frozen=True):
    engine: str  # also the name of its program and of its Python distribution
    subcommands: tuple[tuple[str, ...], ...]  # those of the program that take the engine's flags
    main_module: str  # what the program runs
    modules: tuple[str, ...]  # those that take the engine's flags under `python -m`
    serving_image: str | None  # in the name of images whose entry point is the server
    python_class: str
    model_flag: str
    # The flags that gpumon reads or edits, and any other whose name is a prefix of one of those.
    flags: Mapping[str, Kind]
    aliases: Mapping[str, str]
    suffixes: Mapping[str, int]  # of amounts
    shorthands: Mapping[str, str] = {}  # flags that stand for one key of a JSON flag
    dependents: Mapping[str, str] = {}  # a flag, and the prefix of those that need it
    optional: tuple[str, ...] = ()  # flags that the value `None` unsets
    flexible: bool = False  # takes underscores, dotted keys and `--no-x`

    def canonical(self, spelling: str) -> str:
        """The long name of a flag, given an alias or a prefix of it. An unknown flag keeps its name."""
        name = spelling.replace("_", "-") if self.flexible and spelling.startswith("--") else spelling
        known = {flag: flag for flag in self.flags} | dict(self.aliases)
        if name in known or not name.startswith("--"):
            return known.get(name, name)
        candidates = sorted(known[flag] for flag in known if flag.startswith(name))
        # A flag may since have been split in two. A prefix of them all can only mean the old, shorter one.
        if candidates and all(other.startswith(candidates[0]) for other in candidates):
            return candidates[0]
        return name


def flag_table(**names: str) -> dict[str, Kind]:
    """`flag_table(switch="--a --b", integer="--c")`"""
    return {flag: Kind[kind.upper()] for kind, flags in names.items() for flag in flags.split()}
