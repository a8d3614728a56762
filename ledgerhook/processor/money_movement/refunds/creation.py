"""Refund creation: validate the amount, and reserve it before any provider call."""

from typing import Unpack

from msgspec.structs import replace

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.errors import ConflictError, InvalidRequestError
from ledgerhook.processor.base.ids import get_id_identity
from ledgerhook.processor.infrastructure.api.request import build_key_reuse_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.infrastructure.queues.jobs import BULK_SUFFIX, enqueue_job
from ledgerhook.processor.ledger.accounts import PLATFORM, UNAPPLIED, get_wallet_account
from ledgerhook.processor.ledger.posting import Posting, TransactionType, post_transaction
from ledgerhook.processor.money_movement.cases.lifecycle import open_case
from ledgerhook.processor.money_movement.cases.unapplied import adjust_unapplied_amount
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment, record_payment_event
from ledgerhook.processor.money_movement.refunds.amounts import (
    exclude_disputes,
    get_payment_refundable_amount,
    validate_refund_amount,
)
from ledgerhook.processor.money_movement.refunds.identity import (
    UNIDENTIFIED_KEY_PREFIX,
    build_refund_identity,
    find_recovered_refund,
)
from ledgerhook.processor.money_movement.refunds.order_totals import is_topup_payment, sync_order
from ledgerhook.processor.money_movement.refunds.replacements import (
    claim_operator_retry,
    find_replaced_id,
    record_replacement,
)
from ledgerhook.processor.money_movement.refunds.rows import (
    QUEUE,
    REFUNDS_BY_ORDER,
    REFUNDS_BY_PAYMENT,
    Destination,
    Refund,
    RefundFields,
)
from ledgerhook.processor.money_movement.wallets.payouts import Payout, payout_requested
from ledgerhook.processor.money_movement.wallets.rows import WalletHold
from ledgerhook.processor.money_movement.wallets.wallet import get_wallet_state
from ledgerhook.processor.providers.registry import Provider, get_adapter


def list_refund_destinations(
    uow: UnitOfWork, payment: Payment, amount_minor: int
) -> list[Destination]:
    """Return the valid destinations for a refund of `amount_minor` of `payment`."""
    order = uow.require_row(Order, payment.order_id)
    if amount_minor > get_payment_refundable_amount(order, payment):
        return []
    capabilities, received_minor = (
        get_adapter(uow, payment.provider).capabilities,
        payment.received_minor,
    )
    support_by_destination: dict[Destination, bool] = {
        "provider": capabilities.refund
        and (capabilities.partial_refund or amount_minor == received_minor),
        "wallet": not is_topup_payment(order, payment),
    }
    return [
        destination for destination, is_supported in support_by_destination.items() if is_supported
    ]


def refund_payment(
    uow: UnitOfWork,
    payment: Payment,
    amount_minor: int | None,
    reason: str,
    idempotency_key: str,
    destination: Destination = "provider",
    purpose: str | None = None,
    *,
    is_bulk: bool = False,
    **fields: Unpack[RefundFields],
) -> Refund:
    """Create a refund. `purpose` replaces an `idempotency_key` that a restore can change.

    With `is_bulk`, the provider's other calls are sent before it.
    """
    uow.prefetch_key(REFUNDS_BY_PAYMENT, payment.id)
    uow.prefetch_key(REFUNDS_BY_ORDER, payment.order_id)
    uow.prefetch_key(Provider, payment.provider)
    order = uow.require_row(Order, payment.order_id)
    if payment.status != "succeeded":
        detail = f"The payment is {payment.status}: no money has arrived."
        raise ConflictError("payment_not_refundable", detail, refundable_minor=0)
    identity = build_refund_identity(uow, payment, purpose or idempotency_key)
    if recovered_refund := find_recovered_refund(uow, payment, identity, amount_minor, destination):
        if amount_minor not in (None, recovered_refund.amount_minor):
            raise build_key_reuse_error()
        return claim_recovered_refund(uow, recovered_refund, idempotency_key, destination)
    if "replaces" not in fields and (
        operator_retry := claim_operator_retry(
            uow, payment, amount_minor, idempotency_key, fields.get("metadata")
        )
    ):
        return operator_retry
    arguments = (amount_minor, reason, idempotency_key, destination, identity)
    return create_payment_refund(uow, order, payment, *arguments, is_bulk=is_bulk, **fields)


def create_payment_refund(
    uow: UnitOfWork,
    order: Order,
    payment: Payment,
    amount_minor: int | None,
    reason: str,
    idempotency_key: str,
    destination: Destination,
    identity: str,
    *,
    is_bulk: bool,
    **fields: Unpack[RefundFields],
) -> Refund:
    """Create the refund of a request that repeats no existing refund."""
    refundable_minor = get_payment_refundable_amount(order, payment)
    disputed_minor = (
        get_payment_refundable_amount(order, exclude_disputes(payment)) - refundable_minor
    )
    if amount_minor is None and disputed_minor:
        fields |= {"omitted_minor": disputed_minor, "omitted_destination": destination}
    amount_minor = validate_refund_amount(amount_minor, refundable_minor, disputed_minor)
    if destination not in list_refund_destinations(uow, payment, amount_minor):
        raise _build_unsupported_refund_error(uow, order, payment, destination)
    with derive_event_ids(uow, payment.external_identity, "refund", identity):
        refund = create_refund(
            uow,
            order,
            payment,
            amount_minor,
            reason,
            idempotency_key,
            destination,
            uow.generate_id("ref", identity),
            **fields,
        )
    if destination == "wallet":
        return _credit_wallet(uow, order, payment, refund)

    if is_topup_payment(order, payment):
        _hold_wallet_funds(uow, order, payment, refund)
    reserve_refund_amount(uow, payment, refund)
    if get_adapter(uow, payment.provider).capabilities.operator_confirms:
        summary = (
            f"Pay the refund of {format_amount(amount_minor, refund.currency)}, then confirm it."
        )
        open_case(uow, "manual_refund", refund.id, summary, payment=payment)
    else:
        enqueue_job(uow, QUEUE, refund.id, payment.provider + (BULK_SUFFIX if is_bulk else ""))
    return refund


def claim_recovered_refund(
    uow: UnitOfWork, refund: Refund, idempotency_key: str, destination: Destination
) -> Refund:
    """Make `refund` the response to a repeated request. It answers no request with another key."""
    if destination != refund.destination:
        raise build_key_reuse_error()
    if refund.idempotency_key.startswith(UNIDENTIFIED_KEY_PREFIX):
        return uow.update(refund, idempotency_key=idempotency_key or refund.id)
    return refund


def create_refund(
    uow: UnitOfWork,
    order: Order,
    payment: Payment | None,
    amount_minor: int,
    reason: str,
    idempotency_key: str,
    destination: Destination,
    refund_id: str,
    **fields: Unpack[RefundFields],
) -> Refund:
    payment_id = payment.id if payment else None
    existing_refunds = uow.find_rows(REFUNDS_BY_ORDER, order.id)
    if any(
        (existing_refund.payment_id, existing_refund.idempotency_key)
        == (payment_id, idempotency_key)
        or get_id_identity(existing_refund.id) == get_id_identity(refund_id)
        for existing_refund in existing_refunds
    ):
        raise build_key_reuse_error()
    is_immediate = destination == "wallet"
    refund = Refund(
        id=refund_id,
        order_id=order.id,
        payment_id=payment_id,
        customer_id=order.customer_id,
        idempotency_key=idempotency_key or refund_id,
        destination=destination,
        status="succeeded" if is_immediate else "pending",
        currency=(payment or order).currency,
        amount_minor=amount_minor,
        reason=reason,
        created_at=uow.now,
        finished_at=uow.now if is_immediate else None,
        **fields,
    )
    if replaced_id := refund.replaces or find_replaced_id(existing_refunds, refund):
        refund = replace(refund, replaces=replaced_id)
        record_replacement(uow, replaced_id, refund_id)
    emit_event(uow, "refund.succeeded" if is_immediate else "refund.created", refund_id, refund)
    return uow.add(refund)


def reserve_refund_amount(uow: UnitOfWork, payment: Payment, refund: Refund) -> None:
    uow.update(payment, refunding_minor=payment.refunding_minor + refund.amount_minor)
    record_payment_event(uow, payment, refund.id, "refund_requested", refund.amount_minor)


def _build_unsupported_refund_error(
    uow: UnitOfWork, order: Order, payment: Payment, destination: Destination
) -> InvalidRequestError:
    alternative = 'Refund with "destination": "wallet" instead.'
    if is_topup_payment(order, payment):
        alternative = "The money is in the wallet: pay it out as a withdrawal instead."
    code, detail = (
        "refund_unsupported",
        f"{payment.provider} does not support refunds. {alternative}",
    )
    if destination == "wallet":
        detail = "A top-up is in the wallet already. Refund it to the provider."
    elif get_adapter(uow, payment.provider).capabilities.refund:
        code = "partial_refund_unsupported"
        detail = f"{payment.provider} refunds only whole payments. {alternative}"
    return InvalidRequestError(
        code, detail, refundable_minor=get_payment_refundable_amount(order, payment)
    )


def _hold_wallet_funds(uow: UnitOfWork, order: Order, payment: Payment, refund: Refund) -> None:
    unspent_minor = get_wallet_state(
        uow, refund.customer_id, refund.currency
    ).non_expiring_cash_minor
    if unspent_minor < refund.amount_minor:
        detail = f"Only {unspent_minor} of the wallet's cash is neither spent nor held."
        refundable_minor = min(unspent_minor, get_payment_refundable_amount(order, payment))
        raise ConflictError("topup_spent", detail, refundable_minor=refundable_minor)
    payout_requested(uow, Payout(refund.customer_id, payment.id))
    uow.add(WalletHold(refund.id, refund.customer_id, refund.currency, refund.amount_minor))


def _credit_wallet(uow: UnitOfWork, order: Order, payment: Payment, refund: Refund) -> Refund:
    is_applied, amount_minor = order.payment_id == payment.id, refund.amount_minor
    source_account = PLATFORM if is_applied else UNAPPLIED
    posting = Posting(
        source_account, get_wallet_account(refund.customer_id), amount_minor, refund.currency
    )
    type: TransactionType = "refund" if is_applied else "case_credit"
    post_transaction(uow, type, ("refund", refund.id), [posting], reason=refund.reason)
    payment = uow.update(payment, credited_minor=payment.credited_minor + amount_minor)
    record_payment_event(uow, payment, refund.id, "refund_succeeded", amount_minor)
    if is_applied:
        sync_order(uow, payment)
    else:
        adjust_unapplied_amount(uow, payment, -amount_minor, "credit_wallet")
    return refund
