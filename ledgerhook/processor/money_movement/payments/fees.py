"""A payment's fee is that of the provider's latest report, in any order of arrival."""

from msgspec.structs import replace

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.fees import Fee, complete_fee, post_fee_change
from ledgerhook.processor.money_movement.inbox.update_dispatch import UpdateOrigin
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.providers.adapter import IncomingEvent
from ledgerhook.processor.providers.updates import PaymentReceived


def get_payment_fee(uow: UnitOfWork, payment: Payment) -> Fee:
    fee = Fee(payment.fee_minor, payment.fee_currency, payment.fee_reported_at)
    return complete_fee(uow, fee, [payment.id])


def version_fetched_event(event: IncomingEvent, payment: Payment) -> IncomingEvent:
    """Extend the id of `event`, so that a fee that returns to an earlier value is a new event."""
    if correction_count := payment.fee_correction_count:
        return replace(event, event_id=f"{event.event_id}:{correction_count}")
    return event


def apply_reported_fee(
    uow: UnitOfWork, payment: Payment, update: PaymentReceived, origin: UpdateOrigin
) -> Payment:
    """Post the difference between the fee in `update` and the posted one, unless it is outdated."""
    if update.fee_minor is None:
        return payment
    old_fee = get_payment_fee(uow, payment)
    # Providers' timestamps are in whole seconds. Within a second, the order of receipt decides.
    reported_at = update.fee_reported_at or origin.received_at.replace(microsecond=0)
    old_version = (
        old_fee.reported_at or reported_at,
        payment.fee_received_at or origin.received_at,
    )
    if (reported_at, origin.received_at) < old_version:
        return payment

    currency = (update.fee_currency or update.currency) if update.fee_minor else None
    new_fee = Fee(update.fee_minor, currency, reported_at)
    correction_count = payment.fee_correction_count
    if (new_fee.amount_minor, new_fee.currency) != (old_fee.amount_minor, old_fee.currency):
        reference_id, occurred_at = payment.id, update.occurred_at
        if old_fee.amount_minor or correction_count:
            correction_count += 1
            reference_id, occurred_at = f"{payment.id}:{correction_count}", update.fee_reported_at
        reference = ("payment", reference_id)
        post_fee_change(
            uow, payment.provider, reference, old_fee, new_fee, occurred_at or origin.received_at
        )
    return uow.update(
        payment,
        fee_minor=new_fee.amount_minor,
        fee_currency=currency,
        fee_reported_at=reported_at,
        fee_received_at=origin.received_at,
        fee_correction_count=correction_count,
    )
