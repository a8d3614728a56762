"""The renewal cycle: one order, retried until it is paid or the retries are exhausted."""

from datetime import timedelta
from typing import Any

from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.commerce.agreed_terms import get_order_version
from ledgerhook.processor.commerce.entitlements.rows import ENTITLEMENTS_BY_CUSTOMER, Entitlement
from ledgerhook.processor.commerce.entitlements.schedule import get_expiry_warning_time
from ledgerhook.processor.commerce.quotes import (
    require_wallet_coverage,
)
from ledgerhook.processor.commerce.renewals.rows import RENEWALS_BY_CUSTOMER, AutoRenewal
from ledgerhook.processor.commerce.renewals.terms import get_consented_plan, require_consented_terms
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    process_due_keys,
)
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.orders.customer_status import (
    is_ordering_paused,
)
from ledgerhook.processor.money_movement.orders.lifecycle import (
    close_order,
    create_order,
    price_order,
)
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.payments.charges import (
    charge_order,
    get_charge_rejection_code,
)
from ledgerhook.processor.money_movement.payments.methods import Consent, SavedMethod
from ledgerhook.processor.money_movement.payments.receipts import decrypt_receipt
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.providers.adapter import Receipt, SupportsReceipts
from ledgerhook.processor.providers.registry import get_adapter
from ledgerhook.sql import load_queries

RETRY_HOURS = (12, 24, 24, 48)
RESUME_WINDOW = timedelta(days=30)
_ORDER_WINDOW_SECONDS = 30 * 86_400
_KEY_PREFIX = "renewal:"


def emit_renewal_event(
    uow: UnitOfWork, outcome: str, renewal: AutoRenewal, **event_fields: Any
) -> None:
    emit_event(uow, f"renewal.{outcome}", renewal.entitlement_id, renewal, **event_fields)


def end_cycle(uow: UnitOfWork, renewal: AutoRenewal, **changes: Any) -> AutoRenewal:
    if renewal.order_id and (order := uow.require_row(Order, renewal.order_id)).is_open:
        # An expired order is never charged, but an in-flight charge can still settle it.
        close_order(uow, order, "expired")
    reset_fields = {
        "order_id": None,
        "failures": 0,
        "retry_at": None,
        "cause": None,
        "resumable_until": None,
    }
    return uow.update(renewal, cycle=renewal.cycle + 1, **reset_fields | changes)


def disable_renewal(uow: UnitOfWork, renewal: AutoRenewal, cause: str) -> AutoRenewal:
    if renewal.enabled:
        renewal = end_cycle(uow, renewal, enabled=False, cause=cause)
        emit_renewal_event(uow, "stopped", renewal)
    elif renewal.is_exhausted:  # a new payment method must no longer resume it
        renewal = uow.update(renewal, cause=cause, resumable_until=None)
    return renewal


def _record_failure(uow: UnitOfWork, renewal: AutoRenewal, cause: str) -> None:
    retry_delays_hours = RETRY_HOURS[renewal.failures :]
    retry_at = uow.now + timedelta(hours=retry_delays_hours[0]) if retry_delays_hours else None
    renewal = uow.update(renewal, failures=renewal.failures + 1, retry_at=retry_at, cause=cause)
    emit_renewal_event(uow, "failed", renewal)
    if not retry_delays_hours:
        renewal = disable_renewal(uow, renewal, "retries_exhausted")
        uow.update(renewal, resumable_until=uow.now + RESUME_WINDOW)


def renew_subscription(uow: UnitOfWork, entitlement_id: str) -> None:
    uow.prefetch_key(Entitlement, entitlement_id)
    renewal = uow.require_row(AutoRenewal, entitlement_id)
    if not renewal.enabled or renewal.payment_id or is_ordering_paused(uow, renewal.customer_id):
        return
    periods = uow.require_row(Entitlement, entitlement_id).periods
    if periods and get_expiry_warning_time(periods[-1]) > uow.now:
        if renewal.failures:  # extended outside this renewal cycle
            end_cycle(uow, renewal)
    elif renewal.order_id and not uow.require_row(Order, renewal.order_id).is_open:
        disable_renewal(uow, renewal, "order_closed")
    elif renewal.retry_at is None or renewal.retry_at <= uow.now:
        try:
            with uow.open_savepoint():
                _attempt_renewal(uow, renewal)
        except RequestError as error:
            with derive_event_ids(uow, _build_cycle_key(uow, renewal), renewal.failures):
                _record_failure(uow, renewal, error.code)


def _attempt_renewal(uow: UnitOfWork, renewal: AutoRenewal) -> None:
    order = _get_or_create_order(uow, renewal)
    if order.is_open:
        idempotency_key = f"{order.idempotency_key}:{renewal.failures}"
        payment = charge_order(
            uow,
            order,
            idempotency_key,
            renewal.provider,
            description=get_order_version(uow, order).name,
            receipt=_build_receipt(uow, renewal, order),
        )
        uow.update(renewal, order_id=order.id, payment_id=payment.id, retry_at=None)


def _build_receipt(uow: UnitOfWork, renewal: AutoRenewal, order: Order) -> Receipt | None:
    """Return the consent's receipt for the amount of `order`, unless the plan has changed."""
    receipt = decrypt_receipt(uow, renewal)
    if not (receipt and renewal.provider):
        return None
    if get_consented_plan(uow, renewal, order).code != order.plan:
        return None
    adapter = get_adapter(uow, renewal.provider)
    assert isinstance(adapter, SupportsReceipts)
    return adapter.prorate_receipt(receipt, order.external_minor, order.currency)


def _build_cycle_key(uow: UnitOfWork, renewal: AutoRenewal) -> str:
    # After a restore, the same `cycle` can renew another period, whose events need other ids.
    ends_at = uow.require_row(Entitlement, renewal.entitlement_id).ends_at
    return f"{_KEY_PREFIX}{renewal.entitlement_id}:{renewal.cycle}:{int(ends_at.timestamp())}"


def _get_or_create_order(uow: UnitOfWork, renewal: AutoRenewal) -> Order:
    if renewal.order_id:
        order = uow.require_row(Order, renewal.order_id)
        require_consented_terms(uow, renewal, order)  # 0.1.0 checked only the price
        return order
    request = OrderRequest(
        customer_id=renewal.customer_id,
        operation="renewal",
        currency=renewal.currency,
        entitlement_id=renewal.entitlement_id,
        expires_in_seconds=_ORDER_WINDOW_SECONDS,
    )
    idempotency_key = _build_cycle_key(uow, renewal)
    quote = price_order(uow, request)
    require_consented_terms(uow, renewal, quote)
    if renewal.provider is None:
        require_wallet_coverage(quote)
    return create_order(uow, request, idempotency_key)


@define_maintenance_task(name="renew_subscriptions")
async def renew_subscriptions(services: Services) -> int:
    return await process_due_keys(
        services.db, load_queries("commerce")["list_due_renewals"], renew_subscription
    )


def _find_order_renewal(uow: UnitOfWork, order: Order) -> AutoRenewal | None:
    is_auto_renewal = order.operation == "renewal" and order.idempotency_key.startswith(_KEY_PREFIX)
    return uow.require_row(AutoRenewal, order.entitlement_id) if is_auto_renewal else None


def reject_unconsented_charge(uow: UnitOfWork, order: Order) -> None:
    if renewal := _find_order_renewal(uow, order):
        require_consented_terms(uow, renewal, order)


def record_renewal_success(uow: UnitOfWork, order: Order) -> None:
    if renewal := _find_order_renewal(uow, order):
        emit_renewal_event(
            uow, "succeeded", end_cycle(uow, renewal), order_id=order.id, payment_id=None
        )


def record_renewal_charge_result(uow: UnitOfWork, payment: Payment) -> None:
    if not payment.off_session or payment.status in ("pending", "authorized"):
        return
    order = uow.require_row(Order, payment.order_id)
    renewal = _find_order_renewal(uow, order)
    if renewal is None or renewal.payment_id != payment.id:
        return
    renewal = uow.update(renewal, payment_id=None)
    if payment.status == "succeeded" and order.paid_at is None:
        # An operator must review the payment before another charge.
        disable_renewal(uow, renewal, "payment_unapplied")
    elif renewal.order_id == order.id:
        _record_failure(uow, renewal, get_charge_rejection_code(uow, order) or "charge_declined")


def retry_renewals_with_method(uow: UnitOfWork, method: SavedMethod) -> None:
    """Make the customer's failed renewals at the provider of the new `method` due now."""
    for renewal in uow.find_rows(RENEWALS_BY_CUSTOMER, method.customer_id):
        if renewal.provider != method.provider:
            continue
        if renewal.retry_at:
            uow.update(renewal, retry_at=uow.now)
        elif _is_resumable(uow, renewal):
            emit_renewal_event(uow, "enabled", end_cycle(uow, renewal, enabled=True))


def _is_resumable(uow: UnitOfWork, renewal: AutoRenewal) -> bool:
    """Return whether `renewal` was exhausted recently, and no new subscription has replaced it."""
    if not (renewal.is_exhausted and renewal.resumable_until and uow.now < renewal.resumable_until):
        return False
    entitlement = uow.require_row(Entitlement, renewal.entitlement_id)
    return not any(
        other.id != entitlement.id and other.starts_at >= entitlement.ends_at
        for other in uow.find_rows(ENTITLEMENTS_BY_CUSTOMER, renewal.customer_id)
    )


def stop_renewal_with_entitlement(uow: UnitOfWork, entitlement: Entitlement) -> None:
    if renewal := uow.get(AutoRenewal, entitlement.id):
        disable_renewal(uow, renewal, "subscription_cut_short")


def stop_renewals_without_consent(uow: UnitOfWork, consent: Consent) -> None:
    renewals = uow.find_rows(RENEWALS_BY_CUSTOMER, consent.customer_id)
    uow.map_items(
        lambda renewal: disable_renewal(uow, renewal, "consent_withdrawn"),
        (renewal for renewal in renewals if renewal.provider == consent.provider),
    )
