"""Applying a `DisputeUpdate` and posting the resulting difference to the ledger."""

from datetime import datetime

from msgspec.structs import replace

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.ledger.fees import post_fee_change
from ledgerhook.processor.ledger.posting import TransactionType, post_transaction
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case_if_open
from ledgerhook.processor.money_movement.disputes.merge import merge_dispute_update
from ledgerhook.processor.money_movement.disputes.rows import (
    DISPUTES_BY_PAYMENT,
    Dispute,
    get_dispute_fee,
)
from ledgerhook.processor.money_movement.inbox.update_dispatch import (
    UpdateOrigin,
    require_succeeded_payment,
)
from ledgerhook.processor.money_movement.records.payments import Payment, record_payment_event
from ledgerhook.processor.money_movement.refunds.follow_ups import refund_omitted_amount
from ledgerhook.processor.money_movement.refunds.payment_reversal import apply_payment_reversal
from ledgerhook.processor.providers.updates import DisputeUpdate, InvalidPayloadError


def apply_dispute_update(update: DisputeUpdate, uow: UnitOfWork, origin: UpdateOrigin) -> None:
    payment = require_succeeded_payment(uow, origin.provider, update.payment_reference)
    if update.currency != payment.currency:
        raise InvalidPayloadError(
            f"dispute currency {update.currency} differs from payment currency {payment.currency}"
        )
    record_payment_event(
        uow, payment, origin.event_id, f"dispute_{update.status}", update.amount_minor
    )
    old_dispute = _match_dispute(uow, payment, update) or _build_dispute(uow, payment, update)
    old_fee = get_dispute_fee(uow, old_dispute)
    old_dispute = replace(
        old_dispute, fee_currency=old_fee.currency, fee_reported_at=old_fee.reported_at
    )
    new_dispute = merge_dispute_update(old_dispute, update)
    is_changed = replace(new_dispute, fee_reported_at=old_fee.reported_at) != old_dispute
    if is_changed or not old_dispute.revision:
        new_dispute = uow.upsert_row(replace(new_dispute, revision=old_dispute.revision + 1))
        amounts = new_dispute.withdrawn_minor, new_dispute.reinstated_minor
        fee = new_dispute.fee_minor, *get_dispute_fee(uow, new_dispute)
        identity = _get_dispute_identity(payment, new_dispute)
        occurred_at = update.occurred_at or origin.received_at
        with derive_event_ids(uow, identity, new_dispute.furthest_status, amounts, fee):
            _post_dispute_change(uow, payment, old_dispute, new_dispute, occurred_at)
            _emit_dispute_events(uow, payment, old_dispute, new_dispute)
        # Funds that are reinstated while a dispute is open can be withdrawn again.
        disputes = uow.find_rows(DISPUTES_BY_PAYMENT, payment.id)
        if new_dispute.reinstated_minor and all(row.status != "open" for row in disputes):
            payment = uow.require_row(Payment, payment.id)
            refund_omitted_amount(uow, payment, new_dispute.provider_reference)
    elif new_dispute != old_dispute:
        uow.upsert_row(new_dispute)


def _get_dispute_identity(payment: Payment, dispute: Dispute) -> tuple[str, ...]:
    return *payment.external_identity, "dispute", dispute.provider_reference


def _match_dispute(uow: UnitOfWork, payment: Payment, update: DisputeUpdate) -> Dispute | None:
    """Return the stored dispute that `update` refers to, if any.

    `update.reference` can be the payment's reference instead of the dispute's, and such an update
    can arrive first or last.
    """
    disputes_by_reference = {
        dispute.provider_reference: dispute
        for dispute in uow.find_rows(DISPUTES_BY_PAYMENT, payment.id)
    }
    if update.reference in disputes_by_reference:
        return disputes_by_reference[update.reference]
    if update.reference == update.payment_reference:
        return max(
            disputes_by_reference.values(),
            key=lambda dispute: dispute.amount_minor == update.amount_minor,
            default=None,
        )
    placeholder_dispute = disputes_by_reference.get(update.payment_reference)
    return placeholder_dispute and uow.update(
        placeholder_dispute, provider_reference=update.reference
    )


def _build_dispute(uow: UnitOfWork, payment: Payment, update: DisputeUpdate) -> Dispute:
    return Dispute(
        id=uow.generate_id("dsp"),
        payment_id=payment.id,
        order_id=payment.order_id,
        customer_id=payment.customer_id,
        provider_reference=update.reference,
        currency=update.currency,
        amount_minor=update.amount_minor,
        created_at=uow.now,
    )


def _post_dispute_change(
    uow: UnitOfWork,
    payment: Payment,
    old_dispute: Dispute,
    new_dispute: Dispute,
    occurred_at: datetime,
) -> None:
    disputes = uow.find_rows(DISPUTES_BY_PAYMENT, payment.id)
    payment = uow.update(
        payment,
        disputed_minor=sum(dispute.taken_minor for dispute in disputes),
        lost_minor=sum(dispute.taken_minor for dispute in disputes if dispute.status == "lost"),
    )
    reference = ("dispute", f"{new_dispute.id}:{new_dispute.revision}")
    type: TransactionType = (
        "dispute" if new_dispute.taken_minor > old_dispute.taken_minor else "dispute_reversal"
    )
    post_transaction(
        uow,
        type,
        reference,
        apply_payment_reversal(uow, payment, "dispute"),
        occurred_at=occurred_at,
    )
    old_fee, new_fee = get_dispute_fee(uow, old_dispute), get_dispute_fee(uow, new_dispute)
    post_fee_change(uow, payment.provider, reference, old_fee, new_fee, occurred_at)


def _emit_dispute_events(
    uow: UnitOfWork, payment: Payment, old_dispute: Dispute, new_dispute: Dispute
) -> None:
    is_active = new_dispute.status in ("inquiry", "open")
    # After a restore the updates can arrive in another order, so these ids ignore the fees.
    identity = _get_dispute_identity(payment, new_dispute)
    if not old_dispute.revision:
        with derive_event_ids(uow, identity):
            emit_event(uow, "dispute.opened", new_dispute.id, new_dispute)
    if new_dispute.status != old_dispute.status and not is_active:
        with derive_event_ids(
            uow, identity, new_dispute.withdrawn_minor, new_dispute.reinstated_minor
        ):
            emit_event(uow, f"dispute.{new_dispute.status}", new_dispute.id, new_dispute)
        resolve_case_if_open(uow, "dispute", new_dispute.id, new_dispute.status)
    elif old_dispute.revision:
        emit_event(uow, "dispute.updated", new_dispute.id, new_dispute)
    if is_active and (new_dispute.status != old_dispute.status or not old_dispute.revision):
        amount = format_amount(new_dispute.amount_minor, new_dispute.currency)
        summary = f"The customer's bank disputes {amount}. Respond at {payment.provider}."
        reference = new_dispute.provider_reference
        open_case(
            uow, "dispute", new_dispute.id, summary, payment=payment, provider_reference=reference
        )
