"""Matching a provider's refund update to a stored refund, and applying it."""

from ledgerhook.processor.base.ids import (
    build_identity,
    get_id_identity,
    get_id_time,
    is_generated_id,
)
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.queues.jobs import enqueue_job, send_signal
from ledgerhook.processor.infrastructure.restores import list_recent_restores, report_lost_commit
from ledgerhook.processor.money_movement.inbox.update_dispatch import (
    UnmatchedUpdateError,
    UpdateOrigin,
    require_succeeded_payment,
)
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment, record_payment_event
from ledgerhook.processor.money_movement.refunds.cancellation import cancel_unsent_replacement
from ledgerhook.processor.money_movement.refunds.creation import (
    create_refund,
    reserve_refund_amount,
)
from ledgerhook.processor.money_movement.refunds.deferrals import (
    can_defer_refund,
    defer_refund,
    mark_refund_deferred,
)
from ledgerhook.processor.money_movement.refunds.identity import (
    RECOVERED_KEY_PREFIX,
    UNIDENTIFIED_KEY_PREFIX,
)
from ledgerhook.processor.money_movement.refunds.outcomes import (
    record_refund_failure,
    record_refund_success,
)
from ledgerhook.processor.money_movement.refunds.rows import (
    QUEUE,
    REFUNDS_BY_PAYMENT,
    Refund,
    RefundState,
)
from ledgerhook.processor.providers.idempotency import has_identity
from ledgerhook.processor.providers.updates import InvalidPayloadError, PaymentReduced, RefundUpdate


class AmbiguousRefundError(UnmatchedUpdateError):
    """The update may refer to a stored refund that has no `provider_reference` or outcome yet."""

    def __init__(self, payment: Payment) -> None:
        super().__init__(payment.provider, "")
        self.signal = payment.id


def apply_refund_update(update: RefundUpdate, uow: UnitOfWork, origin: UpdateOrigin) -> None:
    payment = require_succeeded_payment(uow, origin.provider, update.payment_reference)
    if update.currency != payment.currency:
        raise InvalidPayloadError(
            f"refund currency {update.currency} differs from payment currency {payment.currency}"
        )
    refunds = uow.find_rows(REFUNDS_BY_PAYMENT, payment.id)
    if any(update.reference in (refund.deferred_references or ()) for refund in refunds):
        return
    refund = _match_refund(uow, payment, update)
    if refund is None and update.status == "failed" and update.is_balance_insufficient:
        return  # no money moved, and a later attempt of the same refund may have been paid
    refund = refund or _adopt_refund(uow, payment, update)
    _advance_refund_status(uow, payment, refund, update, origin)


def apply_payment_reduction(update: PaymentReduced, uow: UnitOfWork, origin: UpdateOrigin) -> None:
    payment = require_succeeded_payment(uow, origin.provider, update.payment_reference)
    if update.remaining_minor >= payment.received_minor and not payment.refunded_minor:
        raise InvalidPayloadError("the provider reports a refund, but not its amount")
    unexplained_minor = payment.received_minor - payment.refunded_minor - update.remaining_minor
    if unexplained_minor <= 0:
        return
    if payment.refunding_minor:
        raise AmbiguousRefundError(payment)
    reference = f"{update.payment_reference}:{update.remaining_minor}"
    implied_update = RefundUpdate(
        "succeeded", update.payment_reference, reference, unexplained_minor, payment.currency
    )
    is_restored = any(restore.confirmed for restore in list_recent_restores(uow))
    # A refund marked failed may have been paid. One that succeeded is already counted.
    failed_refund = _find_refund_by_amount(
        _list_unreferenced_refunds(uow, payment), "failed", unexplained_minor
    )
    _advance_refund_status(
        uow,
        payment,
        failed_refund or _adopt_refund(uow, payment, implied_update, may_be_lost=is_restored),
        implied_update,
        origin,
    )


def _match_refund(uow: UnitOfWork, payment: Payment, update: RefundUpdate) -> Refund | None:
    for refund in uow.find_rows(REFUNDS_BY_PAYMENT, payment.id):
        if refund.provider_reference == update.reference:
            return refund
    unreferenced_refunds = _list_unreferenced_refunds(uow, payment)
    reported_id = update.refund_id or ""
    for refund in unreferenced_refunds:
        if get_id_identity(refund.id) == get_id_identity(reported_id):
            if reported_id != refund.id and is_generated_id(reported_id):
                report_lost_commit(uow, get_id_time(reported_id))
            return refund
    if update.status == "succeeded":
        # After a restore, the stored reference can be that of an attempt that was deferred.
        for refund in uow.find_rows(REFUNDS_BY_PAYMENT, payment.id):
            if refund.is_open and get_id_identity(refund.id) == get_id_identity(reported_id):
                return uow.update(refund, provider_reference=update.reference)
    if any(refund.is_open and refund.first_sent_at for refund in unreferenced_refunds):
        raise AmbiguousRefundError(payment)
    # A refund by 0.1.0 was lost in a restore, and may have been requested again since.
    if (
        update.refund_id
        and not has_identity(uow, update.refund_id)
        and (
            unsent_refund := _find_refund_by_amount(
                unreferenced_refunds, "pending", update.amount_minor
            )
        )
    ):
        return unsent_refund
    # An operator may have confirmed the refund without its `provider_reference`.
    return _find_refund_by_amount(unreferenced_refunds, "succeeded", update.amount_minor)


def _list_unreferenced_refunds(uow: UnitOfWork, payment: Payment) -> list[Refund]:
    refunds = uow.find_rows(REFUNDS_BY_PAYMENT, payment.id)
    return [
        refund
        for refund in refunds
        if refund.destination == "provider" and refund.provider_reference is None
    ]


def _find_refund_by_amount(
    refunds: list[Refund], status: RefundState, amount_minor: int
) -> Refund | None:
    return next(
        (
            refund
            for refund in refunds
            if (refund.status, refund.amount_minor) == (status, amount_minor)
        ),
        None,
    )


def _adopt_refund(
    uow: UnitOfWork, payment: Payment, update: RefundUpdate, *, may_be_lost: bool = False
) -> Refund:
    """Create the row for a refund that a restore lost, or that was made in a dashboard."""
    order = uow.require_row(Order, payment.order_id)
    refund_id = uow.generate_id("ref", build_identity(*payment.external_identity, update.reference))
    key_prefix = UNIDENTIFIED_KEY_PREFIX if may_be_lost else ""
    lost_id = update.refund_id or ""
    if lost_id.startswith("ref_") and not uow.get(Refund, lost_id):
        key_prefix = RECOVERED_KEY_PREFIX if has_identity(uow, lost_id) else UNIDENTIFIED_KEY_PREFIX
        if is_generated_id(lost_id):
            report_lost_commit(uow, get_id_time(lost_id))
            refunds = uow.find_rows(REFUNDS_BY_PAYMENT, payment.id)
            if all(get_id_identity(other.id) != get_id_identity(lost_id) for other in refunds):
                refund_id = lost_id
    reason, key = f"made at {payment.provider}", key_prefix and key_prefix + refund_id
    identity = get_id_identity(lost_id) if refund_id == lost_id else update.reference
    with derive_event_ids(uow, payment.external_identity, "refund", identity):
        refund = create_refund(
            uow, order, payment, update.amount_minor, reason, key, "provider", refund_id
        )
    reserve_refund_amount(uow, payment, refund)
    if update.status == "pending":
        enqueue_job(uow, QUEUE, refund.id, payment.provider)
    return refund


def _advance_refund_status(
    uow: UnitOfWork, payment: Payment, refund: Refund, update: RefundUpdate, origin: UpdateOrigin
) -> None:
    if refund.provider_reference is None:
        refund = uow.update(refund, provider_reference=update.reference)
        send_signal(uow, payment.id)
    is_own_refund = update.refund_id or refund.first_sent_at
    if update.is_balance_insufficient and is_own_refund and can_defer_refund(uow, refund):
        if update.status == "failed":
            defer_refund(uow, payment, refund)
            return
        mark_refund_deferred(uow, payment, refund)  # the provider pays it when it can
    record_payment_event(
        uow, payment, origin.event_id, f"refund_{update.status}", update.amount_minor
    )
    if refund.confirmed and refund.status == "failed":
        return
    if update.status == "pending":
        if refund.status == "unknown":
            uow.update(refund, status="pending")
        return
    refund = uow.update(refund, confirmed=True)
    occurred_at = update.occurred_at or origin.received_at
    if update.status == "succeeded":
        record_refund_success(uow, refund, update.amount_minor, occurred_at)
        cancel_unsent_replacement(uow, refund)
    else:
        record_refund_failure(uow, refund, "the provider reports that it failed", occurred_at)
