"""Reads a secret from the file that `NAME_FILE` names, in place of the variable `NAME`."""

import os
from pathlib import Path

FILE_SUFFIX = "_FILE"


class SecretFileError(Exception):
    """Its message omits the path, which can be a secret that was put in the wrong variable."""


def read_secret_file(variable: str) -> str | None:
    """Return the file's text without surrounding whitespace, or None if no file is named."""
    file_variable = variable + FILE_SUFFIX
    if not (path := os.environ.get(file_variable)):
        return None
    if os.environ.get(variable):
        raise SecretFileError(f"{variable} and {file_variable} are both set; unset one")
    try:
        secret = Path(path).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise SecretFileError(f"{file_variable}: cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SecretFileError(f"{file_variable}: the file is not UTF-8 text") from None
    if not secret or not secret.isprintable():
        raise SecretFileError(f"{file_variable}: the file must contain exactly one line of text")
    return secret
