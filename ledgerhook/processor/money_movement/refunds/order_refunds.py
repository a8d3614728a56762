"""Order refunds: each part is refunded to its source, the external part first."""

from typing import Any, Unpack

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.request import build_key_reuse_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import PLATFORM, get_wallet_account
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.amounts import (
    exclude_disputes,
    get_order_refundable_amount,
    get_remaining_amount,
    validate_refund_amount,
)
from ledgerhook.processor.money_movement.refunds.creation import (
    claim_recovered_refund,
    create_payment_refund,
    create_refund,
)
from ledgerhook.processor.money_movement.refunds.identity import (
    build_refund_identity,
    find_recovered_refund,
)
from ledgerhook.processor.money_movement.refunds.order_totals import set_order_reversal_totals
from ledgerhook.processor.money_movement.refunds.replacements import claim_operator_retry
from ledgerhook.processor.money_movement.refunds.rows import (
    REFUNDS_BY_ORDER,
    Destination,
    Refund,
    RefundFields,
)
from ledgerhook.processor.money_movement.wallets.wallet import restore_wallet_credits
from ledgerhook.processor.providers.registry import Provider


def refund_order(
    uow: UnitOfWork,
    order: Order,
    amount_minor: int | None,
    reason: str,
    idempotency_key: str,
    destination: Destination = "provider",
    purpose: str | None = None,
    *,
    is_bulk: bool = False,
    metadata: dict[str, Any] | None = None,
) -> list[Refund]:
    """Refund `order`. `destination` applies to the external part; the wallet part is credited."""
    if order.paid_at is None:
        detail = f"The order is {order.state}: it was never paid."
        raise ConflictError("order_not_refundable", detail, refundable_minor=0)
    if order.paid_minor == 0 and order.state != "refunded" and amount_minor is None:
        set_order_reversal_totals(uow, order, 0)  # a free order: only revoke the purchase
        return []
    payment = uow.require_row(Payment, order.payment_id) if order.payment_id else None
    fields: RefundFields = {"metadata": metadata or {}}
    if payment:
        uow.prefetch_key(REFUNDS_BY_ORDER, order.id)
        uow.prefetch_key(Provider, payment.provider)
        identity = build_refund_identity(uow, payment, purpose or idempotency_key)
        if refund := find_recovered_refund(uow, payment, identity, amount_minor, destination):
            refund = claim_recovered_refund(uow, refund, idempotency_key, destination)
            return [
                refund,
                *_repeat_wallet_part(uow, refund, amount_minor, reason, idempotency_key, **fields),
            ]
        if refund := claim_operator_retry(uow, payment, amount_minor, idempotency_key, metadata):
            return [refund]
    refundable_minor = get_order_refundable_amount(order, payment)
    disputed_minor = (
        get_order_refundable_amount(order, payment and exclude_disputes(payment)) - refundable_minor
    )
    if amount_minor is None and disputed_minor:
        fields |= {"omitted_minor": disputed_minor, "omitted_destination": destination}
    amount_minor = validate_refund_amount(amount_minor, refundable_minor, disputed_minor)
    external_minor = min(amount_minor, get_remaining_amount(payment)) if payment else 0
    refunds = []
    if payment and external_minor:
        refunds.append(
            create_payment_refund(
                uow,
                order,
                payment,
                external_minor,
                reason,
                idempotency_key,
                destination,
                identity,
                is_bulk=is_bulk,
                **fields,
            )
        )
        fields = {"metadata": fields["metadata"]}  # only the first part states the omitted amount
    if wallet_minor := amount_minor - external_minor:
        order = uow.require_row(Order, order.id)
        refunds.append(
            _refund_wallet_part(uow, order, wallet_minor, reason, idempotency_key, **fields)
        )
    return refunds


def _repeat_wallet_part(
    uow: UnitOfWork,
    recovered_refund: Refund,
    amount_minor: int | None,
    reason: str,
    idempotency_key: str,
    **fields: Unpack[RefundFields],
) -> list[Refund]:
    """Credit the wallet part of a repeated request, which no provider could report."""
    order = uow.require_row(Order, recovered_refund.order_id)
    refundable_minor = get_order_refundable_amount(order, None)
    wallet_minor = (
        amount_minor - recovered_refund.amount_minor if amount_minor else refundable_minor
    )
    if not 0 <= wallet_minor <= refundable_minor:
        raise build_key_reuse_error()
    if not wallet_minor:
        return []
    return [_refund_wallet_part(uow, order, wallet_minor, reason, idempotency_key, **fields)]


def _refund_wallet_part(
    uow: UnitOfWork,
    order: Order,
    amount_minor: int,
    reason: str,
    idempotency_key: str,
    **fields: Unpack[RefundFields],
) -> Refund:
    refund = create_refund(
        uow,
        order,
        None,
        amount_minor,
        reason,
        idempotency_key,
        "wallet",
        uow.generate_id("ref"),
        **fields,
    )
    restore_wallet_credits(uow, order.customer_id, order.id, amount_minor)
    posting = Posting(PLATFORM, get_wallet_account(order.customer_id), amount_minor, order.currency)
    post_transaction(uow, "refund", ("refund", refund.id), [posting], reason=reason)
    wallet_refunded_minor = order.wallet_refunded_minor + amount_minor
    refunded_minor = order.refunded_minor + amount_minor
    set_order_reversal_totals(
        uow, order, refunded_minor, wallet_refunded_minor=wallet_refunded_minor
    )
    return refund
