"""The order lifecycle: creation, then settlement, cancellation or expiry."""

from datetime import datetime, timedelta
from typing import Any, Literal

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.base.ids import derive_id
from ledgerhook.processor.infrastructure.api.request import build_field_error, build_key_reuse_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import (
    EventGroup,
    add_notification,
    emit_event,
)
from ledgerhook.processor.ledger.accounts import get_clearing_account, get_wallet_account
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.money_movement.orders.customer_status import (
    get_customer_status,
    reject_suspended_customer,
    require_ordering_enabled,
)
from ledgerhook.processor.money_movement.orders.models import OrderRequest, OrderSummary
from ledgerhook.processor.money_movement.orders.operations import OPERATIONS, Price
from ledgerhook.processor.money_movement.records.orders import (
    ORDER_BY_KEY,
    ORDER_BY_REFERENCE,
    Fulfillment,
    Order,
    OrderState,
)
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.wallets.wallet import (
    draw_wallet_funds,
    get_wallet_state,
    prefetch_wallet,
    restore_wallet_credits,
)

DEFAULT_WINDOW_SECONDS = 3600
_PURCHASE_FIELDS = ("subtotal_minor", "plan", "addon", "entitlement_id", "apply")

order_pricing: Hook[[UnitOfWork, OrderRequest, Price]] = Hook()
"""A listener may increase the discount, or reject the order by raising."""
order_created: Hook[[UnitOfWork, Order, OrderRequest]] = Hook()
"""Called after the unpaid order is added to the unit of work. Checks belong in `order_pricing`,
which quotes run too.
"""
order_settled: Hook[[UnitOfWork, Order]] = Hook()
order_closed: Hook[[UnitOfWork, Order]] = Hook()
"""Called when an unpaid order is cancelled or expires."""
order_reversal_changed: Hook[[UnitOfWork, Order, Order]] = Hook()
"""Called with the old and new order when `refunded_minor` or `lost_minor` rises or falls."""

ORDER_EVENTS = EventGroup(
    OrderSummary,
    "order.created",
    "order.paid",
    "order.fulfilled",
    "order.cancelled",
    "order.expired",
    "order.partially_refunded",
    "order.refunded",
    "order.refund_reversed",
)


def derive_fulfillment_id(uow: UnitOfWork, order: Order) -> str:
    """Return the id of the fulfillment of `order`, which is also the order's business identity.

    It is the same for an order that is created again after a restore, under another `order.id`.
    The purchase is part of it, because the restored database accepts the key for another one.
    """
    purchase = (order.plan, order.addon) if order.terms else order.subtotal_minor
    identity = (order.operation, order.currency, purchase, order.metadata)
    return derive_id(
        "ful",
        uow.settings.mode,
        (order.customer_id, order.idempotency_key),
        (*identity, order.reference) if order.reference else identity,
    )


def emit_order_event(uow: UnitOfWork, type: str, order: Order) -> None:
    emit_event(uow, type, order.id, order)


def transition_order(uow: UnitOfWork, order: Order, state: OrderState, **changes: Any) -> Order:
    """Set the state of `order`. The database checks each transition against the allowed ones."""
    if state != order.state and not order.is_open:
        uow.begin_statement()
    return uow.update(order, state=state, **changes)


def create_order(uow: UnitOfWork, request: OrderRequest, idempotency_key: str) -> Order:
    uow.prefetch_key(ORDER_BY_KEY, (request.customer_id, idempotency_key))
    if request.reference:
        uow.prefetch_key(ORDER_BY_REFERENCE, request.reference)
    if request.use_wallet:
        prefetch_wallet(uow, request.customer_id, request.currency)
    require_ordering_enabled(uow, request.customer_id)
    if uow.find_rows(ORDER_BY_KEY, (request.customer_id, idempotency_key)):
        raise build_key_reuse_error()
    if request.reference and (other_order := uow.find_row(ORDER_BY_REFERENCE, request.reference)):
        detail = f"The order {other_order.id} already has this reference."
        raise ConflictError("order_reference_taken", detail, order_id=other_order.id)
    order = price_order(uow, request, idempotency_key)
    if order.wallet_minor:
        draw_wallet_funds(
            uow,
            get_wallet_state(uow, order.customer_id, order.currency),
            order.wallet_minor,
            order.id,
        )
    order_created(uow, uow.add(order), request)
    if order.external_minor == 0:
        return settle_order(uow, order)
    with derive_event_ids(uow, derive_fulfillment_id(uow, order), "created"):
        emit_order_event(uow, "order.created", order)
    return order


def _calculate_price(uow: UnitOfWork, request: OrderRequest) -> Price:
    operation = OPERATIONS[request.operation]
    for field in _PURCHASE_FIELDS:
        if getattr(request, field) is not None and field not in operation.accepted_fields:
            raise build_field_error(field, f"does not apply to the operation {operation.name}")
    price = operation.calculate_price(uow, request)
    if price.discount_minor > price.subtotal_minor:
        message = f"is more than the subtotal of {price.subtotal_minor}"
        raise build_field_error("discount_minor", message)
    order_pricing(uow, request, price)
    return price


def price_order(uow: UnitOfWork, request: OrderRequest, idempotency_key: str = "") -> Order:
    """Return the order that `request` would create, without adding it to `uow`."""
    reject_suspended_customer(uow, request.customer_id)
    price = _calculate_price(uow, request)
    total_minor, wallet_minor = price.subtotal_minor - price.discount_minor, 0
    if request.use_wallet and not OPERATIONS[request.operation].credits_wallet:
        available_minor = get_wallet_state(
            uow, request.customer_id, request.currency
        ).available_minor
        wallet_minor = min(total_minor, available_minor)
    external_minor = total_minor - wallet_minor
    if request.fund and request.fund.amount_minor > external_minor:
        message = f"{request.fund.amount_minor} is more than the {external_minor} paid externally"
        raise build_field_error(
            "fund.amount_minor", message, "fund_share_too_large", external_minor=external_minor
        )
    payment_window = timedelta(seconds=request.expires_in_seconds or DEFAULT_WINDOW_SECONDS)
    return Order(
        id=uow.generate_id("ord"),
        customer_id=request.customer_id,
        idempotency_key=idempotency_key,
        operation=request.operation,
        state="pending",
        currency=request.currency,
        subtotal_minor=price.subtotal_minor,
        discount_minor=price.discount_minor,
        wallet_minor=wallet_minor,
        external_minor=external_minor,
        created_at=uow.now,
        expires_at=uow.now + payment_window,
        expiry_chosen=request.expires_in_seconds is not None,
        test=request.test,
        metadata=request.metadata,
        reference=request.reference,
        fund_name=request.fund.name if request.fund else None,
        fund_minor=request.fund.amount_minor if request.fund else 0,
        promo_code=request.promo_code,
        terms=price.terms,
        watched=get_customer_status(uow, request.customer_id) is not None,
    )


def has_sufficient_wallet_funds(uow: UnitOfWork, order: Order) -> bool:
    if not order.wallet_minor:
        return True
    wallet_state = get_wallet_state(uow, order.customer_id, order.currency)
    if order.is_open:
        return wallet_state.balance_minor >= wallet_state.reserved_minor
    return wallet_state.available_minor >= order.wallet_minor


def settle_order(
    uow: UnitOfWork,
    order: Order,
    payment: Payment | None = None,
    occurred_at: datetime | None = None,
) -> Order:
    """Post the payment to the ledger, mark `order` paid and grant the purchase."""
    fulfillment_id = derive_fulfillment_id(uow, order)
    with derive_event_ids(uow, fulfillment_id, "paid"):
        return _apply_settlement(uow, order, payment, occurred_at, fulfillment_id)


def _apply_settlement(
    uow: UnitOfWork,
    order: Order,
    payment: Payment | None,
    occurred_at: datetime | None,
    fulfillment_id: str,
) -> Order:
    operation = OPERATIONS[order.operation]
    if not order.is_open:
        operation.restore_reservations(uow, order)
    beneficiary_account, currency = operation.get_beneficiary_account(order), order.currency
    postings, paid_minor = [], order.wallet_minor
    if order.wallet_minor:
        if not order.is_open:  # closing it released its hold
            draw_wallet_funds(
                uow,
                get_wallet_state(uow, order.customer_id, currency),
                order.wallet_minor,
                order.id,
            )
        postings.append(
            Posting(
                get_wallet_account(order.customer_id),
                beneficiary_account,
                order.wallet_minor,
                currency,
            )
        )
    if payment:
        paid_minor += payment.received_minor
        clearing_account = get_clearing_account(payment.provider)
        postings.append(
            Posting(clearing_account, beneficiary_account, payment.received_minor, currency)
        )
    post_transaction(
        uow, operation.transaction_type, ("order", order.id), postings, occurred_at=occurred_at
    )

    payment_id = payment.id if payment else None
    order = transition_order(
        uow, order, "paid", payment_id=payment_id, paid_minor=paid_minor, paid_at=uow.now
    )
    operation.grant_purchase(uow, order)
    emit_order_event(uow, "order.paid", order)
    add_notification(uow, "settlement", order.id, order.operation, paid_minor, currency)
    if not operation.credits_wallet:
        order_fields = order.id, order.customer_id, order.operation
        uow.add(Fulfillment(uow.register_new_id(fulfillment_id), *order_fields, uow.now))
    order_settled(uow, order)
    return order


def close_order(uow: UnitOfWork, order: Order, state: Literal["cancelled", "expired"]) -> Order:
    if order.wallet_minor:
        restore_wallet_credits(uow, order.customer_id, order.id, order.wallet_minor)
    order = transition_order(uow, order, state)
    with derive_event_ids(uow, derive_fulfillment_id(uow, order), state):
        emit_order_event(uow, f"order.{state}", order)
        order_closed(uow, order)
    return order
