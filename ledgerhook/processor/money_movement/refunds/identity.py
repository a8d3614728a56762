"""The business identity of a refund, by which a repeated request finds one that a restore lost."""

from ledgerhook.processor.base.ids import build_identity, get_id_identity
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.rows import REFUNDS_BY_PAYMENT, Destination, Refund

RECOVERED_KEY_PREFIX = "recovered:"
"""Starts the `idempotency_key` of a lost refund whose id carries its identity."""
UNIDENTIFIED_KEY_PREFIX = "unidentified:"
"""Starts the `idempotency_key` of a lost refund that only its amount identifies."""


def build_refund_identity(uow: UnitOfWork, payment: Payment, purpose: str) -> str:
    """Return the identity of the refund for `purpose`, which is empty for a case's refund."""
    purpose = purpose or f"case:{len(uow.find_rows(REFUNDS_BY_PAYMENT, payment.id))}"
    return build_identity("refund", payment.provider_reference or payment.id, purpose)


def find_recovered_refund(
    uow: UnitOfWork,
    payment: Payment,
    identity: str,
    amount_minor: int | None,
    destination: Destination,
) -> Refund | None:
    """Return the recovered refund that a request with `identity` and `amount_minor` repeats."""
    refunds = uow.find_rows(REFUNDS_BY_PAYMENT, payment.id)
    for refund in refunds:
        if get_id_identity(refund.id) == identity:
            prefixes = (RECOVERED_KEY_PREFIX, UNIDENTIFIED_KEY_PREFIX)
            return refund if refund.idempotency_key.startswith(prefixes) else None
    unrefunded_minor = payment.received_minor - payment.refunded_minor - payment.refunding_minor
    for refund in refunds:
        if (
            refund.idempotency_key.startswith(UNIDENTIFIED_KEY_PREFIX)
            and refund.status not in ("failed", "cancelled")
            and destination == "provider"
            and (refund.amount_minor == amount_minor if amount_minor else unrefunded_minor <= 0)
        ):
            return refund
    return None
