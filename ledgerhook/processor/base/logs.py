"""JSON logs on standard error."""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import asyncpg
import msgspec
import structlog
from structlog.typing import EventDict

from ledgerhook.processor.base.encryption import UnknownKeyError
from ledgerhook.processor.base.errors import RequestError

log = structlog.get_logger()
_encode_json = msgspec.json.Encoder(enc_hook=str).encode
_ATOMIC_WRITE_BYTES = 4096
"""Up to this size, writes of processes that share a pipe do not interleave."""


class _LogWriter:
    """Writes to standard error. Flushes after each line, or once at the end of `buffer_writes`."""

    def __init__(self) -> None:
        self._is_buffering = False
        self._stream = open(2, "wb", _ATOMIC_WRITE_BYTES, closefd=False)  # noqa: SIM115

    def msg(self, line: bytes) -> None:
        self._stream.write(line + b"\n")
        if not self._is_buffering:
            self._stream.flush()

    debug = info = warning = error = critical = msg

    @contextmanager
    def buffer_writes(self) -> Iterator[None]:
        self._is_buffering = True
        try:
            yield
        finally:
            self._is_buffering = False
            self._stream.flush()


log_writer = _LogWriter()


def describe_error(error: BaseException) -> str:
    """Return a description of `error` that is safe to log.

    The message of an arbitrary exception is omitted, because it can contain a URL, a body or a row.
    """
    if isinstance(error, RequestError | UnknownKeyError):
        return str(error)
    if isinstance(error, asyncpg.PostgresError):
        constraint = getattr(error, "constraint_name", None)
        return f"{type(error).__name__} ({constraint or error.sqlstate})"
    return type(error).__name__


def _render_json(_logger: Any, level: str, entry: EventDict) -> bytes:
    entry["level"], entry["timestamp"] = level, datetime.now(UTC)
    exc_info = entry.pop("exc_info", None)
    error = (
        sys.exception()
        if exc_info is True
        else exc_info[1]
        if isinstance(exc_info, tuple)
        else exc_info
    )
    if error:
        frames = traceback.extract_tb(error.__traceback__)
        entry["error"] = describe_error(error)
        entry["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return _encode_json(entry)


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[_render_json],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: log_writer,
        cache_logger_on_first_use=True,
    )
    library_handler = logging.StreamHandler()
    library_handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=lambda *entry: _render_json(*entry).decode())
    )
    logging.basicConfig(handlers=[library_handler], level=logging.WARNING, force=True)
