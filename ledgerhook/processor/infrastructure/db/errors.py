"""The classification of database errors, and their translation for callers and operators."""

from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg

from ledgerhook.processor.base.errors import SetupError, UnavailableError

CONNECTION_ERRORS = (
    OSError,  # includes timeouts
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)
"""All that connecting or a valid query can raise."""

_TRANSIENT_ERRORS = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresSystemError,
    asyncpg.TransactionRollbackError,
    asyncpg.LockNotAvailableError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.TransactionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.ObjectNotInPrerequisiteStateError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InternalClientError,
)


class DatabaseUnavailableError(UnavailableError):
    def __init__(self) -> None:
        super().__init__(
            "database_unavailable", "The database is not responding. Try again shortly."
        )


class BeginTimeoutError(TimeoutError):
    """`BEGIN` got no response. Unlike a slow query, it is worth repeating on a new connection."""


class ReplicationTimeoutError(TimeoutError):
    """A transaction committed locally, but its wait for a synchronous standby was cancelled."""


def is_transient(error: BaseException) -> bool:
    # asyncpg reports both a closed connection and an argument that it cannot encode as
    # InterfaceError; only the latter is also a ValueError.
    is_closed = isinstance(error, asyncpg.InterfaceError) and not isinstance(error, ValueError)
    return is_closed or isinstance(error, _TRANSIENT_ERRORS)


def summarize_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, for an operator."""
    return str(error).partition("\n")[0] or "no response"


@contextmanager
def translate_setup_errors() -> Iterator[None]:
    """Convert a database error to a `SetupError` that names its cause."""
    try:
        yield
    except (asyncpg.PostgresError, DatabaseUnavailableError) as error:
        cause = error.__cause__ if isinstance(error, DatabaseUnavailableError) else error
        reason = summarize_error(cause or error)
        raise SetupError(f"cannot use the database at DATABASE_URL: {reason}") from None
