"""How the screen was left. Apart from the app, so that its callers need not import Textual."""

from enum import Enum, auto


class Leaving(Enum):
    ENDED = auto()
    LEFT_RUNNING = auto()
