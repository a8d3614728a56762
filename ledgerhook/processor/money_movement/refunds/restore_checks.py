"""Whether a refund may be sent after a restore, at a provider that cannot look up its identity."""

from datetime import timedelta

from ledgerhook.processor.base.ids import get_id_time
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.queue import (
    DeadLetter,
    Defer,
    Outcome,
)
from ledgerhook.processor.infrastructure.restores import Restore
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT
from ledgerhook.processor.money_movement.inbox.lost_payments import LostPayment
from ledgerhook.processor.money_movement.records.payments import Payment, get_payment_signal_name
from ledgerhook.processor.money_movement.refunds.rows import REFUNDS_BY_PAYMENT, Refund
from ledgerhook.processor.providers.adapter import (
    Adapter,
)
from ledgerhook.processor.providers.idempotency import (
    HOLD_DEFER_SECONDS,
    is_key_valid,
)

_UNCONFIRMED_RESTORE_WINDOW = timedelta(hours=1)
"""How long a request may repeat a lost one after what is probably only a restart."""
MAY_BE_PAID = DeadLetter("it may have been paid in the interval that a restore lost")
BULK_REPLAY_RESOLUTION = "replay"


def is_checked_by_operator(uow: UnitOfWork, refund: Refund) -> bool:
    """Return whether `refund` has a case that an operator resolved alone, not in a bulk replay."""
    case = uow.find_row(CASE_BY_SUBJECT, (refund.id, "refund_unresolved"))
    return case is not None and case.resolution != BULK_REPLAY_RESOLUTION


def check_lost_intervals(
    uow: UnitOfWork, adapter: Adapter, refund: Refund, restores: list[Restore]
) -> Outcome:
    """Return why `refund` must not be sent, if no lookup can show whether a lost send paid it."""
    if not restores or adapter.refund_lookup == "identity":
        return None
    if adapter.refund_lookup == "total":
        return _check_refund_total(uow, refund, restores)
    created_at, payment = get_id_time(refund.id), uow.require_row(Payment, refund.payment_id)
    signal = get_payment_signal_name(payment.provider, payment.provider_reference or "")
    for restore in restores:
        if get_id_time(payment.id) > restore.detected_at and not uow.get(LostPayment, signal):
            continue
        is_in_backup = created_at <= restore.detected_at
        if is_in_backup and restore.confirmed and adapter.refund_lookup == "none":
            return MAY_BE_PAID
        may_repeat = (
            restore.confirmed or created_at <= restore.detected_at + _UNCONFIRMED_RESTORE_WINDOW
        )
        if may_repeat and not is_key_valid(adapter, restore.lost_since, uow.now):
            return MAY_BE_PAID
    return None


def _check_refund_total(uow: UnitOfWork, refund: Refund, restores: list[Restore]) -> Outcome:
    for other in uow.find_rows(REFUNDS_BY_PAYMENT, refund.payment_id):
        if other.is_open and other.first_sent_at:
            return Defer(HOLD_DEFER_SECONDS)  # the total cannot be attributed while it is in flight
        is_posted_from_total = other.confirmed and not other.first_sent_at
        if (
            is_posted_from_total
            and other.amount_minor >= refund.amount_minor
            and other.idempotency_key.endswith(other.id)
            and any(_may_be_recovered(other, restore) for restore in restores)
        ):
            return MAY_BE_PAID
    return None


def _may_be_recovered(refund: Refund, restore: Restore) -> bool:
    age = get_id_time(refund.id) - restore.detected_at
    return age >= timedelta() and (restore.confirmed or age <= _UNCONFIRMED_RESTORE_WINDOW)
