class LocalServerError(Exception):
    """A private server could not be run. The message is one line, written for the user."""


class MissingProgramError(LocalServerError):
    """A program is not installed and could not be installed automatically."""
