"""Refund requests from a message or an outbox row, which can be processed more than once."""

import hashlib
from typing import Any

from ledgerhook.client.api import Ledgerhook
from ledgerhook.client.errors import ApiError, LedgerhookError
from ledgerhook.client.models import Refund

_TRANSIENT_STATUSES = (408, 429)


class RefundRejectedError(LedgerhookError):
    """The same request would be rejected again. `__cause__` is the `ApiError`, if there is one."""


async def request_refund(
    client: Ledgerhook,
    operation_id: str | int,
    *,
    reason: str,
    payment_id: str | None = None,
    order_id: str | None = None,
    order_reference: str | None = None,
    amount_minor: int | None = None,
    destination: str | None = None,
    metadata: dict[str, Any] | None = None,
) -> list[Refund]:
    """Refund a payment or an order, at most once for `operation_id`, such as a return's id.

    Raises:
        RefundRejectedError: The error is permanent. Any other `LedgerhookError` is transient.
    """
    if operation_id in (None, "") or sum(map(bool, (payment_id, order_id, order_reference))) != 1:
        raise RefundRejectedError(
            "pass operation_id, and exactly one of payment_id, order_id and order_reference"
        )
    options: dict[str, Any] = {
        "idempotency_key": f"refund:{hashlib.sha256(str(operation_id).encode()).hexdigest()}",
        "amount_minor": amount_minor,
        "destination": destination,
        "metadata": metadata,
    }
    try:
        if payment_id:
            return [await client.refund_payment(str(payment_id), reason, **options)]
        if order_reference:
            order_id = (await client.get_order_by_reference(order_reference)).id
        return await client.refund_order(str(order_id), reason, **options)
    except ApiError as error:
        if error.status >= 500 or error.status in _TRANSIENT_STATUSES:
            raise
        raise RefundRejectedError(f"operation_id {operation_id!r}: {error}") from error
