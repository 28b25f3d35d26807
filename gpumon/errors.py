"""The one error that is the user's to fix."""


class InputError(Exception):
    """Bad usage or unreadable input. The command line prints the message as one line and exits with `status`."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status
