"""Applying payment updates to the payment, its order and the ledger."""

from datetime import datetime

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.infrastructure.queues.jobs import send_signal
from ledgerhook.processor.ledger.accounts import UNAPPLIED, get_clearing_account
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.money_movement.cases.lifecycle import open_case
from ledgerhook.processor.money_movement.inbox.update_dispatch import (
    UnmatchedUpdateError,
    UpdateOrigin,
)
from ledgerhook.processor.money_movement.orders.lifecycle import (
    has_sufficient_wallet_funds,
    settle_order,
)
from ledgerhook.processor.money_movement.orders.operations import OPERATIONS
from ledgerhook.processor.money_movement.payments.classification import (
    EFFECTS,
    ClassificationInput,
    classify_payment,
)
from ledgerhook.processor.money_movement.payments.fees import apply_reported_fee
from ledgerhook.processor.money_movement.payments.methods import save_payment_method
from ledgerhook.processor.money_movement.payments.receipts import decrypt_receipt, encrypt_receipt
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import (
    EVENTS_BY_PAYMENT,
    PAYMENT_BY_CHECKOUT,
    PAYMENT_BY_REFERENCE,
    Classification,
    Payment,
    PaymentStatus,
    get_payment_signal_name,
    record_payment_event,
)
from ledgerhook.processor.providers.updates import PaymentReceived, PaymentUpdate

# A decline is not final: the customer can try another card, and any status can become `succeeded`.
_STATUS_ORDER: list[PaymentStatus] = ["pending", "failed", "authorized", "cancelled", "succeeded"]

payment_progressed: Hook[[UnitOfWork, Payment]] = Hook()
"""Called when the payment's status advances in `_STATUS_ORDER`."""


def apply_payment_update(update: PaymentUpdate, uow: UnitOfWork, origin: UpdateOrigin) -> None:
    payment = _match_payment(uow, origin.provider, update)
    if payment is None:
        raise UnmatchedUpdateError(
            origin.provider, update.reference or update.checkout_reference or ""
        )
    record_payment_event(uow, payment, origin.event_id, update.status)
    if _STATUS_ORDER.index(update.status) > _STATUS_ORDER.index(payment.status):
        payment = uow.update(payment, status=update.status)
        with derive_event_ids(uow, payment.external_identity, update.status):
            emit_event(uow, f"payment.{update.status}", payment.id, payment)
            payment_progressed(uow, payment)


def apply_received_payment(update: PaymentReceived, uow: UnitOfWork, origin: UpdateOrigin) -> None:
    payment = _match_payment(uow, origin.provider, update)
    if payment is None:
        raise UnmatchedUpdateError(origin.provider, update.reference)
    order = uow.require_row(Order, payment.order_id)
    if payment.provider_reference not in (None, update.reference):
        payment = _create_additional_payment(uow, payment)

    classification = classify_payment(
        _build_classification_input(uow, order, payment, update, origin)
    )
    effects = EFFECTS[classification]
    effect = effects.topup if OPERATIONS[order.operation].credits_wallet else effects.ordinary_order
    record_payment_event(
        uow, payment, origin.event_id, classification, update.amount_minor, update.currency
    )
    uow.log_on_commit(
        "payment_classified",
        classification=classification,
        event_id=origin.event_id,
        order_id=order.id,
        payment_id=payment.id,
    )
    if effect == "nothing":
        if update.is_separate_capture:
            _check_additional_capture(uow, payment, update, origin)
        else:
            _check_duplicate_amount(uow, payment, update)
        apply_reported_fee(uow, payment, update, origin)
    else:
        payment = _mark_payment_received(uow, payment, update, classification)
        occurred_at = update.occurred_at or origin.received_at
        if effect == "settle":
            settle_order(uow, order, payment, occurred_at)
        payment = apply_reported_fee(uow, payment, update, origin)
        if effect == "unapplied":  # after the fee, which its event includes
            with derive_event_ids(uow, payment.external_identity, classification):
                _post_unapplied_payment(uow, order, payment, update, classification, occurred_at)
        payment_progressed(uow, uow.require_row(Payment, payment.id))
    if update.saved_method and payment.consent_id:
        save_payment_method(uow, payment, update.saved_method)


def _match_payment(
    uow: UnitOfWork, provider: str, update: PaymentUpdate | PaymentReceived
) -> Payment | None:
    if update.reference and (
        payment := uow.find_row(PAYMENT_BY_REFERENCE, (update.reference, provider))
    ):
        return payment
    if update.payment_id and (payment := uow.get(Payment, update.payment_id)):
        return payment if payment.provider == provider else None
    if update.checkout_reference:
        return uow.find_row(PAYMENT_BY_CHECKOUT, (update.checkout_reference, provider))
    return None


def _create_additional_payment(uow: UnitOfWork, original_payment: Payment) -> Payment:
    """Add a separate payment for a second charge on the checkout of `original_payment`."""
    payment_id = uow.generate_id("pay")
    order = uow.require_row(Order, original_payment.order_id)
    return uow.add(
        Payment(
            id=payment_id,
            order_id=order.id,
            customer_id=order.customer_id,
            provider=original_payment.provider,
            idempotency_key=payment_id,
            status="pending",
            currency=order.currency,
            amount_minor=original_payment.amount_minor,
            created_at=uow.now,
            checkout_reference=original_payment.checkout_reference,
            receipt=encrypt_receipt(uow, payment_id, decrypt_receipt(uow, original_payment)),
        )
    )


def _build_classification_input(
    uow: UnitOfWork, order: Order, payment: Payment, update: PaymentReceived, origin: UpdateOrigin
) -> ClassificationInput:
    is_paid = order.paid_at is not None
    return ClassificationInput(
        is_already_posted=payment.status == "succeeded",
        has_same_currency=update.currency == order.currency,
        is_order_paid=is_paid,
        received_minor=update.amount_minor,
        external_minor=order.external_minor,
        has_sufficient_wallet_funds=is_paid or has_sufficient_wallet_funds(uow, order),
        can_be_fulfilled=order.is_open
        or (order.state == "expired" and OPERATIONS[order.operation].can_grant(uow, order)),
        is_within_window=order.is_open and origin.received_at <= order.expires_at,
    )


def _mark_payment_received(
    uow: UnitOfWork, payment: Payment, update: PaymentReceived, classification: Classification
) -> Payment:
    send_signal(uow, get_payment_signal_name(payment.provider, update.reference))
    return uow.update(
        payment,
        status="succeeded",
        provider_reference=update.reference,
        classification=classification,
        currency=update.currency,
        received_minor=update.amount_minor,
        received_at=uow.now,
        details=update.details,
    )


def _post_unapplied_payment(
    uow: UnitOfWork,
    order: Order,
    payment: Payment,
    update: PaymentReceived,
    classification: Classification,
    occurred_at: datetime,
) -> None:
    assert classification not in ("late", "paid")  # these always settle, and are not case types
    posting = Posting(
        get_clearing_account(payment.provider), UNAPPLIED, update.amount_minor, update.currency
    )
    post_transaction(uow, "unapplied", ("payment", payment.id), [posting], occurred_at=occurred_at)
    emit_event(uow, "payment.unapplied", payment.id, payment)
    received_amount = format_amount(update.amount_minor, update.currency)
    expected_amount = format_amount(order.external_minor, order.currency)
    open_case(
        uow,
        classification,
        payment.id,
        f"{received_amount} arrived for a {order.state} order of {expected_amount},"
        " and settled nothing.",
        payment=payment,
        amount_minor=update.amount_minor,
        received_minor=update.amount_minor,
        expected_minor=order.external_minor,
        expected_currency=order.currency,
        order_state=order.state,
    )


def _check_additional_capture(
    uow: UnitOfWork, payment: Payment, update: PaymentReceived, origin: UpdateOrigin
) -> None:
    if any(
        (event.provider_event_id, event.type) == (origin.event_id, payment.classification)
        for event in uow.find_rows(EVENTS_BY_PAYMENT, payment.id)
    ):
        return  # a replay of the posted capture
    captured_amount = format_amount(update.amount_minor, update.currency)
    posted_amount = format_amount(payment.received_minor, payment.currency)
    open_case(
        uow,
        "additional_capture",
        f"{payment.provider}:{origin.event_id}",
        f"A further {captured_amount} was captured on a payment posted as {posted_amount},"
        " and is not posted.",
        payment=payment,
        reopen=False,
        captured_minor=update.amount_minor,
        captured_currency=update.currency,
    )


def _check_duplicate_amount(uow: UnitOfWork, payment: Payment, update: PaymentReceived) -> None:
    if (update.amount_minor, update.currency) != (payment.received_minor, payment.currency):
        posted_amount = format_amount(payment.received_minor, payment.currency)
        reported_amount = format_amount(update.amount_minor, update.currency)
        open_case(
            uow,
            "duplicate",
            payment.id,
            f"A payment posted as {posted_amount} was reported again as {reported_amount}.",
            payment=payment,
            reopen=False,
            booked_minor=payment.received_minor,
            reported_minor=update.amount_minor,
            reported_currency=update.currency,
        )
