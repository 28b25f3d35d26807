"""A command as someone pastes it, with whatever stood around it in their shell."""

import re
import shlex
from collections.abc import Sequence

from gpumon.command.launchers import find_invocation
from gpumon.command.shell import Unexpanded, simple_commands
from gpumon.command.syntax import Syntax
from gpumon.errors import InputError

_PROMPT = re.compile(r"\A\s*\$ ")
_CONTINUATION = re.compile(r"\\[ \t]*\r?\n|\r?\n(?=\s*-)")


def pasted_words(text: str, known: Sequence[Syntax]) -> list[str]:
    """Those of the engine's own command, without pipes, redirections and comments."""
    text = _CONTINUATION.sub(lambda found: "" if found[0].startswith("\\") else " ", _PROMPT.sub("", text))
    commands = [
        [word.text if word.literal else Unexpanded(word.text, text[word.start : word.stop]) for word in command]
        for command in simple_commands(text)
    ]
    if commands:
        return next((words for words in commands if find_invocation(tuple(words), known).syntax), commands[0])
    try:
        return shlex.split(text)
    except ValueError as error:  # the command may hold a secret, so it is not repeated
        raise InputError(f"the engine's command cannot be split into words: {str(error).lower()}") from None
