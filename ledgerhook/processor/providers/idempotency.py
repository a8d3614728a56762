"""The rule for sending a provider a request that must take effect at most once."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta

from ledgerhook.processor.base.ids import derive_id, get_id_time, is_generated_id
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.adapter import Adapter
from ledgerhook.processor.providers.calls import (
    InsufficientBalanceError,
    ProviderDeclinedError,
    ProviderThrottledError,
    UnknownOutcomeError,
)

type ProviderCall[T] = Callable[[HttpClient], Awaitable[T]]

HOLD_DEFER_SECONDS = 2
_ROLLING_DEPLOY_DURATION = timedelta(hours=1)


class _UpgradeState(Row, frozen=True, gc=False):
    table = "upgrade_state"

    id: int
    upgraded_at: datetime | None
    has_legacy_workers: bool


class RequestNotFoundError(Exception):
    """The lookup found no earlier attempt, and the request could not be resent."""


def has_identity(uow: UnitOfWork, row_id: str) -> bool:
    """Return False if 0.1.0, whose ids end in random digits, may have generated `row_id`."""
    upgraded_at = uow.require_row(_UpgradeState, 1).upgraded_at
    return is_generated_id(row_id) and not (
        upgraded_at and get_id_time(row_id) <= upgraded_at + _ROLLING_DEPLOY_DURATION
    )


def has_legacy_workers(uow: UnitOfWork) -> bool:
    """Return whether a 0.1.0 worker had a heartbeat in the last minute."""
    return uow.require_row(_UpgradeState, 1).has_legacy_workers


def build_provider_key(uow: UnitOfWork, row_id: str, *identity_parts: str) -> str:
    """Return the idempotency key for the first send of `row_id`; it is the same after a restore.

    It is `row_id` if 0.1.0 may have sent the request, or may resend it.
    """
    state = uow.require_row(_UpgradeState, 1)
    if state.has_legacy_workers or (state.upgraded_at and get_id_time(row_id) <= state.upgraded_at):
        return row_id
    return derive_id(row_id.partition("_")[0], *identity_parts)


def is_key_valid(adapter: Adapter, first_sent_at: datetime, now: datetime) -> bool:
    """Return whether the provider still deduplicates a key first sent at `first_sent_at`."""
    return now < first_sent_at + timedelta(seconds=adapter.capabilities.key_lifetime_seconds)


async def send_idempotent_request[T](
    http: HttpClient,
    send_request: ProviderCall[T] | None,
    find_result: ProviderCall[T | None] | None = None,
    *,
    resend_first: bool = False,
) -> T:
    """Make one attempt at a request whose intent and idempotency key are already committed.

    Args:
        send_request: Sends the request with its key. None once resending is unsafe or prohibited.
        find_result: Looks up the result of an earlier attempt. None if there was no such attempt.
        resend_first: Call `send_request` before `find_result`, where the lookup is expensive. By
            default the lookup comes first, as a provider can replay a stored error for a request
            that it executed.

    Raises:
        ProviderDeclinedError: Nothing was executed. Only a first attempt can establish that.
        InsufficientBalanceError: Nothing was executed, or the provider would have replayed it.
        UnknownOutcomeError: The request may have been executed.
        RequestNotFoundError: `find_result` returned None, and `send_request` was None or was
            declined before it.
    """
    if send_request and not find_result:
        return await send_request(http)
    try:
        if send_request and resend_first:
            try:
                with suppress(ProviderDeclinedError):
                    return await send_request(http)
            except ProviderThrottledError:
                raise
            except UnknownOutcomeError:
                # The error can be a replayed one, which would repeat until the key expires.
                if find_result and (result := await find_result(http)) is not None:
                    return result
                raise
        if find_result and (result := await find_result(http)) is not None:
            return result
        if send_request and not resend_first:
            return await send_request(http)
    except InsufficientBalanceError:
        raise
    except ProviderDeclinedError as error:
        raise UnknownOutcomeError(str(error)) from None
    raise RequestNotFoundError
