"""Which refund replaces a failed one, so that an operator and a service do not both pay it."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ledgerhook.processor.base.ids import get_id_identity
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.cases.lifecycle import resolve_case_if_open
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.identity import (
    RECOVERED_KEY_PREFIX,
    build_refund_identity,
)
from ledgerhook.processor.money_movement.refunds.rows import REFUNDS_BY_PAYMENT, Refund

OPERATOR_RETRY_KEY_PREFIX = "retry:"
"""Starts the `idempotency_key` of an operator's retry that no request has claimed yet."""
FOLLOW_UP_KEY_PREFIX = "omitted:"
"""Starts the `idempotency_key` of the refund of an omitted amount, which repeats no other."""
_CLAIM_WINDOW = timedelta(days=7)


def map_replacement_ids(refunds: list[Refund]) -> dict[str, str]:
    """Map the id of each replaced one of `refunds` to the id of its replacement.

    0.1.0 stored no `replaced_by`, so its refunds are paired as new ones are.
    """
    replacement_ids = {refund.id: refund.replaced_by for refund in refunds if refund.replaced_by}
    failed_refunds = [refund for refund in refunds if refund.status == "failed"]
    for refund in refunds:
        if refund.replaces or refund.idempotency_key.startswith(FOLLOW_UP_KEY_PREFIX):
            continue
        for failed_refund in failed_refunds:
            if failed_refund.id not in replacement_ids and _is_repetition(refund, failed_refund):
                replacement_ids[failed_refund.id] = refund.id
                break
    return replacement_ids


def find_replaced_id(existing_refunds: list[Refund], new_refund: Refund) -> str | None:
    """Return the id of the failed refund that `new_refund` repeats, if any."""
    for failed_id, replacement_id in map_replacement_ids([*existing_refunds, new_refund]).items():
        if replacement_id == new_refund.id:
            return failed_id
    return None


def record_replacement(uow: UnitOfWork, failed_id: str, replacement_id: str) -> None:
    uow.update(uow.require_row(Refund, failed_id), replaced_by=replacement_id)
    resolve_case_if_open(uow, "refund_failed", failed_id, "replaced")


def claim_operator_retry(
    uow: UnitOfWork,
    payment: Payment,
    amount_minor: int | None,
    idempotency_key: str,
    metadata: dict[str, Any] | None,
) -> Refund | None:
    """Return the operator's retry that a service's request repeats. It answers one request."""
    if not idempotency_key or idempotency_key.startswith(FOLLOW_UP_KEY_PREFIX):
        return None
    for refund, retry_metadata in _iterate_unclaimed_retries(uow, payment):
        if (
            refund.status not in ("failed", "cancelled")
            and uow.now < refund.created_at + _CLAIM_WINDOW
            and refund.amount_minor == amount_minor
            and retry_metadata in (None, metadata or {})
        ):
            return uow.update(refund, idempotency_key=idempotency_key)
    return None


def build_retry_purpose(failed_refund: Refund) -> str:
    return f"retry:{get_id_identity(failed_refund.id)}"


def _iterate_unclaimed_retries(
    uow: UnitOfWork, payment: Payment
) -> Iterator[tuple[Refund, dict[str, Any] | None]]:
    """Yield each retry with its metadata, which is None if a restore lost that."""
    refunds = uow.find_rows(REFUNDS_BY_PAYMENT, payment.id)
    for refund in refunds:
        if refund.idempotency_key.startswith(OPERATOR_RETRY_KEY_PREFIX):
            yield refund, refund.metadata
        elif refund.idempotency_key.startswith(RECOVERED_KEY_PREFIX):
            for original in refunds:
                identity = build_refund_identity(uow, payment, build_retry_purpose(original))
                if identity == get_id_identity(refund.id):
                    is_recovered = original.idempotency_key.startswith(RECOVERED_KEY_PREFIX)
                    yield refund, None if is_recovered else original.metadata


def _is_repetition(refund: Refund, failed_refund: Refund) -> bool:
    return (
        refund.id > failed_refund.id
        and refund.created_at >= (failed_refund.finished_at or failed_refund.created_at)
        and refund.payment_id == failed_refund.payment_id
        and refund.amount_minor == failed_refund.amount_minor
        and refund.metadata in ({}, failed_refund.metadata)  # a dashboard's refund has none
    )
