"""Payment creation: commit the payment, call the provider, and record its response."""

from datetime import timedelta
from functools import partial

from ledgerhook.processor.base.errors import ConflictError, InvalidRequestError
from ledgerhook.processor.infrastructure.api.request import build_field_error, build_key_reuse_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import enqueue_job, send_signal
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.inbox.lost_payments import (
    LOST_PAYMENTS_BY_IDENTITY,
    list_lost_payments,
)
from ledgerhook.processor.money_movement.inbox.update_dispatch import record_payment_status
from ledgerhook.processor.money_movement.orders.customer_status import reject_suspended_payer
from ledgerhook.processor.money_movement.payments.checkout_cancellation import cancel_checkout
from ledgerhook.processor.money_movement.payments.identity import get_payment_identity
from ledgerhook.processor.money_movement.payments.methods import (
    require_chargeable_method,
    require_recurring_consent,
)
from ledgerhook.processor.money_movement.payments.models import PaymentRequest
from ledgerhook.processor.money_movement.payments.receipts import (
    check_receipt,
    decrypt_receipt,
    encrypt_receipt,
)
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import (
    CHARGES,
    CONFIRMATIONS,
    PAYMENT_BY_KEY,
    PAYMENT_BY_REFERENCE,
    PAYMENTS_BY_ORDER,
    Payment,
    get_payment_signal_name,
    record_payment_event,
)
from ledgerhook.processor.providers.adapter import (
    Adapter,
    Checkout,
    CheckoutRequest,
    Receipt,
    SupportsCharging,
    SupportsReceipts,
)
from ledgerhook.processor.providers.calls import ProviderDeclinedError, UnknownOutcomeError
from ledgerhook.processor.providers.idempotency import (
    send_idempotent_request,
)
from ledgerhook.processor.providers.registry import get_adapter


def register_payment(
    uow: UnitOfWork, order_id: str, request: PaymentRequest, idempotency_key: str
) -> Payment:
    uow.prefetch_key(PAYMENT_BY_KEY, (idempotency_key, request.provider))
    order = uow.require_row(Order, order_id)
    adapter = get_adapter(uow, request.provider)
    if uow.find_rows(PAYMENT_BY_KEY, (idempotency_key, request.provider)):
        raise build_key_reuse_error()
    if request.off_session and (recovered_payment := _find_recovered_payment(uow, order)):
        return recovered_payment
    _check_amount(order, request)
    check_receipt(adapter, request.receipt, order.external_minor, order.currency)
    if request.provider_reference:
        if adopted_payment := _find_adopted_payment(
            uow, order, request.provider, request.provider_reference
        ):
            return adopted_payment
        send_signal(uow, get_payment_signal_name(request.provider, request.provider_reference))
    else:
        _prepare_checkout(uow, order, adapter)
        _require_return_url(uow, adapter, request)
    payment_id, consent_id = (
        uow.generate_id("pay", get_payment_identity(order, off_session=request.off_session)),
        _require_consent_id(uow, order, request),
    )
    payment = Payment(
        id=payment_id,
        order_id=order.id,
        customer_id=order.customer_id,
        provider=request.provider,
        idempotency_key=idempotency_key,
        status="pending",
        currency=order.currency,
        amount_minor=order.external_minor,
        created_at=uow.now,
        provider_reference=request.provider_reference,
        receipt=encrypt_receipt(uow, payment_id, _resolve_receipt(uow, order, adapter, request)),
        consent_id=consent_id,
        off_session=request.off_session,
    )
    record_payment_event(uow, uow.add(payment), payment.id, "created", payment.amount_minor)
    if payment.off_session:
        enqueue_job(uow, CHARGES, payment.id, payment.provider)
    elif payment.provider_reference and adapter.capabilities.unsigned:
        # If its unsigned webhook arrived earlier, it matched no payment and was dropped.
        enqueue_job(uow, CONFIRMATIONS, payment.id, payment.provider)
    return payment


def adopt_order_payments(order_id: str, uow: UnitOfWork) -> None:
    """Adopt a lost payment that paid the order exactly. A pending charge adopts its own."""
    order = uow.require_row(Order, order_id)
    payments = uow.find_rows(PAYMENTS_BY_ORDER, order.id)
    if order.paid_at or any(
        payment.off_session and payment.status in ("pending", "authorized") for payment in payments
    ):
        return
    for off_session in (False, True):
        identity = get_payment_identity(order, off_session=off_session)
        for lost_payment in list_lost_payments(uow, LOST_PAYMENTS_BY_IDENTITY, identity):
            if lost_payment.received_minor == order.external_minor and not lost_payment.released:
                request = PaymentRequest(
                    provider=lost_payment.provider,
                    provider_reference=lost_payment.provider_reference,
                    amount_minor=order.external_minor,
                )
                register_payment(uow, order.id, request, lost_payment.id)
                return


def _find_recovered_payment(uow: UnitOfWork, order: Order) -> Payment | None:
    """Return the payment that `adopt_order_payments` added to `order`, if any."""
    for payment in uow.find_rows(PAYMENTS_BY_ORDER, order.id):
        signal = get_payment_signal_name(payment.provider, payment.provider_reference or "")
        if payment.idempotency_key == signal:
            return payment
    return None


def _require_consent_id(uow: UnitOfWork, order: Order, request: PaymentRequest) -> str | None:
    if request.off_session:
        if request.provider_reference:
            raise build_field_error("off_session", "makes a new payment, so it cannot adopt one")
        _reject_concurrent_charge(uow, order)
        return require_chargeable_method(uow, order.customer_id, request.provider).consent_id
    if request.save_method:
        return require_recurring_consent(uow, order.customer_id, request.provider).id
    return None


def _resolve_receipt(
    uow: UnitOfWork, order: Order, adapter: Adapter, request: PaymentRequest
) -> Receipt | None:
    """Return `request.receipt`, or for an off-session charge one derived from the saved method's.

    The original items are reused only for another period of the same plan.
    """
    if request.receipt or not request.off_session or not isinstance(adapter, SupportsReceipts):
        return request.receipt
    method = require_chargeable_method(uow, order.customer_id, request.provider)
    original_payment = uow.require_row(Payment, method.payment_id)
    if (receipt := decrypt_receipt(uow, original_payment)) is None:
        return None
    original_order = uow.require_row(Order, original_payment.order_id)
    if not order.plan or (order.plan, order.addon) != (original_order.plan, original_order.addon):
        assert isinstance(adapter, SupportsCharging)
        item_name = request.description or order.addon or order.plan or f"Order {order.id}"
        receipt = adapter.build_charge_receipt(receipt, item_name, order.plan is not None)
    return adapter.prorate_receipt(receipt, order.external_minor, order.currency)


def _require_return_url(uow: UnitOfWork, adapter: Adapter, request: PaymentRequest) -> None:
    """Reject a live checkout that would redirect the customer to the admin API's own host."""
    if (
        adapter.requires_return_url
        and uow.settings.mode == "live"
        and not request.off_session
        and not (request.return_url or adapter.settings.return_url or uow.settings.public_url)
    ):
        message = "is required, unless settings.return_url or LEDGERHOOK_PUBLIC_URL is set"
        raise build_field_error("return_url", message, "return_url_required")


def _reject_concurrent_charge(uow: UnitOfWork, order: Order) -> None:
    for payment in uow.find_rows(PAYMENTS_BY_ORDER, order.id):
        if payment.off_session and payment.status in ("pending", "authorized"):
            detail = "A saved method is already being charged for this order."
            raise ConflictError("charge_in_progress", detail, payment_id=payment.id)


def _check_amount(order: Order, request: PaymentRequest) -> None:
    # Code that charged the order's total, unaware of the wallet part, would overcharge.
    is_amount_required = request.provider_reference and order.wallet_minor
    if request.amount_minor != order.external_minor and (
        request.amount_minor or is_amount_required
    ):
        message = f"must be {order.external_minor}; the wallet pays {order.wallet_minor}"
        raise build_field_error(
            "amount_minor", message, "amount_mismatch", external_minor=order.external_minor
        )


def _find_adopted_payment(
    uow: UnitOfWork, order: Order, provider: str, reference: str
) -> Payment | None:
    """Return the payment that `order` has already adopted under `reference`, if any.

    An order in any state can adopt a payment: money may have been received, and must be posted.
    """
    payment = uow.find_row(PAYMENT_BY_REFERENCE, (reference, provider))
    if payment and payment.order_id != order.id:
        detail = f"provider_reference {reference} belongs to order {payment.order_id}."
        raise ConflictError("provider_reference_taken", detail, payment_id=payment.id)
    return payment


def _prepare_checkout(uow: UnitOfWork, order: Order, adapter: Adapter) -> None:
    if not order.is_open or order.expires_at <= uow.now:
        state = "expired" if order.is_open else order.state
        raise ConflictError(
            "order_not_open", f"The order is {state}. Create a new one.", state=state
        )
    reject_suspended_payer(uow, order)
    currencies = adapter.capabilities.currencies
    if currencies and order.currency not in currencies:
        message = f"supports only {', '.join(currencies)}, and the order is in {order.currency}"
        raise build_field_error("provider", message, "currency_not_supported")
    window_seconds = adapter.capabilities.payment_window_seconds
    if window_seconds and not order.expiry_chosen:
        uow.update(order, expires_at=order.created_at + timedelta(seconds=window_seconds))


async def open_checkout(
    services: Services, payment_id: str, request: PaymentRequest, origin: str
) -> None:
    """Create the payment's checkout at the provider. Safe to retry after an unknown outcome."""

    def read_checkout_context(uow: UnitOfWork) -> tuple[Payment, Order, Adapter]:
        payment = uow.require_row(Payment, payment_id)
        return payment, uow.require_row(Order, payment.order_id), get_adapter(uow, payment.provider)

    payment, order, adapter = await services.db.read_snapshot(read_checkout_context)
    if payment.checkout_reference or payment.status not in ("pending", "failed"):
        return
    checkout_request = CheckoutRequest(
        payment_id=payment.id,
        order_id=order.id,
        amount_minor=payment.amount_minor,
        currency=payment.currency,
        description=request.description or f"Order {order.id}",
        return_url=request.return_url,
        created_at=payment.created_at,
        expires_at=order.expires_at,
        public_url=origin,
        receipt=request.receipt,
        save_method=request.save_method,
    )
    # No lookup on a repeat: an earlier checkout whose URL was never returned cannot be paid.
    send_call = partial(adapter.create_checkout, request=checkout_request)
    try:
        checkout = await send_idempotent_request(services.http, send_call)
    except ProviderDeclinedError as error:
        await services.db.commit_command(lambda uow: record_payment_status(uow, payment, "failed"))
        detail = f"{payment.provider} declined the payment: {error}"
        raise InvalidRequestError("provider_declined", detail, payment_id=payment.id) from None
    except UnknownOutcomeError as error:
        retry_hint = "Repeat with the same key."
        raise error.to_request_error(payment.provider, retry_hint, payment_id=payment.id) from None
    await services.db.commit_command(partial(_record_checkout, payment_id, checkout))


def _record_checkout(payment_id: str, checkout: Checkout, uow: UnitOfWork) -> None:
    payment = uow.require_row(Payment, payment_id)
    if payment.checkout_reference is None:
        payment = uow.update(
            payment,
            checkout_reference=checkout.reference,
            checkout_url=checkout.url
            and uow.cipher.encrypt_value(checkout.url.encode(), payment.id),
            provider_reference=payment.provider_reference or checkout.payment_reference,
        )
        send_signal(uow, get_payment_signal_name(payment.provider, checkout.reference))
        if not uow.require_row(Order, payment.order_id).is_open:
            cancel_checkout(uow, payment)
