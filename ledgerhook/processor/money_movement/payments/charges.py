"""The `charges` queue: off-session charges of saved payment methods."""

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.base.ids import build_identity, get_id_time
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job, enqueue_job, send_signal
from ledgerhook.processor.infrastructure.queues.queue import (
    Defer,
    ExternalCall,
    Outcome,
    Queue,
    Retry,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.restores import (
    Restore,
    list_recent_restores,
    report_lost_commit,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.cases.lifecycle import resolve_case_if_open
from ledgerhook.processor.money_movement.inbox.lost_payments import (
    LOST_PAYMENTS_BY_IDENTITY,
    LOST_PAYMENTS_BY_METHOD,
    LostPayment,
    list_lost_payments,
)
from ledgerhook.processor.money_movement.inbox.storage import ingest_fetched_events
from ledgerhook.processor.money_movement.inbox.update_dispatch import record_payment_status
from ledgerhook.processor.money_movement.payments.backfill import CLOCK_SKEW_MARGIN
from ledgerhook.processor.money_movement.payments.checkout import (
    adopt_order_payments,
    register_payment,
)
from ledgerhook.processor.money_movement.payments.identity import get_payment_identity
from ledgerhook.processor.money_movement.payments.methods import (
    METHODS_BY_CUSTOMER,
    require_chargeable_method,
)
from ledgerhook.processor.money_movement.payments.models import PaymentRequest
from ledgerhook.processor.money_movement.payments.receipts import decrypt_receipt
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import (
    CHARGES,
    CONFIRMATIONS,
    PAYMENT_BY_KEY,
    PAYMENTS_BY_ORDER,
    Payment,
)
from ledgerhook.processor.providers.adapter import (
    ChargeRequest,
    ChargeResult,
    PaymentSnapshot,
    SupportsCharging,
)
from ledgerhook.processor.providers.calls import (
    KeyReusedError,
    ProviderDeclinedError,
    ProviderThrottledError,
    UnknownOutcomeError,
)
from ledgerhook.processor.providers.idempotency import (
    HOLD_DEFER_SECONDS,
    ProviderCall,
    RequestNotFoundError,
    build_provider_key,
    is_key_valid,
    send_idempotent_request,
)
from ledgerhook.processor.providers.registry import Provider, get_adapter

_PAUSED_DEFER_SECONDS = 30
_OTHER_PROVIDER_HOLD_DURATION = timedelta(minutes=15)
_NOT_LISTED_YET = Retry("the provider does not list the charge yet", after_seconds=600)
"""Its text is stored in `jobs.reason` and compared on the next attempt, so it must not change."""

charge_sending: Hook[[UnitOfWork, Order]] = Hook()
"""Called with the open order before each send. A listener raises `ConflictError` to prevent it."""


class SentCharge(CustomerRow, frozen=True, gc=False):
    table = "sent_charges"
    key = "payment_id"

    payment_id: str
    customer_id: str
    provider_key: str
    first_sent_at: datetime


def charge_order(
    uow: UnitOfWork,
    order: Order,
    idempotency_key: str,
    provider: str | None = None,
    **payment_fields: Any,
) -> Payment:
    """Enqueue a charge of `order.external_minor`. `payment_progressed` reports the outcome."""
    provider = provider or require_chargeable_method(uow, order.customer_id).provider
    if existing_payment := uow.find_row(PAYMENT_BY_KEY, (idempotency_key, provider)):
        return existing_payment
    request = PaymentRequest(provider=provider, off_session=True, **payment_fields)
    return register_payment(uow, order.id, request, idempotency_key)


def _process_charge_job(uow: UnitOfWork, job: Job) -> Outcome | ExternalCall:
    payment = uow.require_row(Payment, job.subject_id)
    if payment.status != "pending" or payment.provider_reference:
        return None
    if uow.require_row(Provider, payment.provider).paused:
        return Defer(_PAUSED_DEFER_SECONDS)
    for restore in list_recent_restores(uow):
        if _is_charge_held(uow, restore, payment):
            return Defer(HOLD_DEFER_SECONDS)
    adapter, order = get_adapter(uow, payment.provider), uow.require_row(Order, payment.order_id)
    assert isinstance(adapter, SupportsCharging)
    sent_charge = uow.get(SentCharge, payment.id)
    lost_payments = _list_lost_attempts(uow, order, payment)
    for lost_payment in sorted(lost_payments, key=lambda row: row.status != "succeeded"):
        if lost_payment.status != "failed":
            return _adopt_lost_payment(uow, payment, lost_payment)
    # 0.1.0 stored no `SentCharge`, so `created_at` is the lower bound for its first send.
    first_sent_at = sent_charge.first_sent_at if sent_charge else payment.created_at
    can_resend = is_key_valid(adapter, first_sent_at, uow.now)
    may_be_sent = sent_charge is not None or job.attempts > 0 or not can_resend
    send_call = lookup_call = None
    token = _get_chargeable_token(uow, payment)
    if can_resend and token and order.is_open and not get_charge_rejection_code(uow, order):
        if sent_charge is None:
            key = payment.id if may_be_sent else _build_key(uow, order, payment, len(lost_payments))
            first_sent_at = first_sent_at if may_be_sent else uow.now
            sent_charge = uow.add(SentCharge(payment.id, payment.customer_id, key, first_sent_at))
        request = ChargeRequest(
            PaymentSnapshot.from_row(payment),
            f"Order {order.id}",
            token,
            decrypt_receipt(uow, payment),
            sent_charge.provider_key,
        )
        send_call = partial(adapter.create_charge, request=request)
    if may_be_sent:
        key_expires_at = first_sent_at + timedelta(seconds=adapter.key_lifetime_seconds)
        lookup_call = partial(
            adapter.find_charge,
            payment_id=payment.id,
            method=_get_charged_token(uow, payment),
            since=payment.created_at - CLOCK_SKEW_MARGIN,
            until=key_expires_at + CLOCK_SKEW_MARGIN,
        )
    if not (send_call or lookup_call):
        return _fail_payment(payment, uow)
    # A recent attempt may still be running at the provider, so one empty lookup is not enough.
    is_final_lookup = not can_resend or job.reason == _NOT_LISTED_YET.reason
    return ExternalCall(partial(_attempt_charge, payment, send_call, lookup_call, is_final_lookup))


def _is_charge_held(uow: UnitOfWork, restore: Restore, payment: Payment) -> bool:
    if restore.is_holding(payment.provider):
        return True
    if restore.finished_at or not restore.confirmed:
        return False
    # The lost charge may have been made at another provider, which may never be reachable again.
    return uow.now < restore.detected_at + _OTHER_PROVIDER_HOLD_DURATION or any(
        restore.is_holding(method.provider)
        for method in uow.find_rows(METHODS_BY_CUSTOMER, payment.customer_id)
    )


def get_charge_rejection_code(uow: UnitOfWork, order: Order) -> str | None:
    """Return the code of the error with which a `charge_sending` listener rejects `order`."""
    try:
        charge_sending(uow, order)
    except ConflictError as error:
        return error.code
    return None


def _list_lost_attempts(uow: UnitOfWork, order: Order, payment: Payment) -> list[LostPayment]:
    """Return the lost charges and paid checkouts that have the purpose of `payment`."""
    charge_identity = get_payment_identity(order, off_session=True)
    checkout_identity = get_payment_identity(order, off_session=False)
    uow.prefetch_key(LOST_PAYMENTS_BY_IDENTITY, checkout_identity)
    lost_payments = list_lost_payments(uow, LOST_PAYMENTS_BY_IDENTITY, charge_identity)
    for checkout in list_lost_payments(uow, LOST_PAYMENTS_BY_IDENTITY, checkout_identity):
        if checkout.status == "succeeded":
            lost_payments.append(checkout)
    if not lost_payments and (token := _get_chargeable_token(uow, payment)):
        # A charge by 0.1.0 has no identity. Its method and its amount are all that is known.
        lost_payments = [
            charge
            for charge in list_lost_payments(uow, LOST_PAYMENTS_BY_METHOD, build_identity(token))
            if order.operation == "renewal" or charge.received_minor in (0, payment.amount_minor)
        ]
    return lost_payments


def _adopt_lost_payment(uow: UnitOfWork, payment: Payment, lost_payment: LostPayment) -> Outcome:
    if lost_payment.provider != payment.provider:
        _fail_payment(payment, uow)
        adopt_order_payments(payment.order_id, uow)
        return None
    uow.update(payment, provider_reference=lost_payment.provider_reference)
    send_signal(uow, lost_payment.id)
    enqueue_job(uow, CONFIRMATIONS, payment.id, payment.provider)
    return None


def _build_key(uow: UnitOfWork, order: Order, payment: Payment, lost_count: int) -> str:
    payments = uow.find_rows(PAYMENTS_BY_ORDER, order.id)
    attempt_number = lost_count + sum(other.off_session for other in payments)
    return build_provider_key(
        uow, payment.id, order.customer_id, order.idempotency_key, str(attempt_number)
    )


def _get_chargeable_token(uow: UnitOfWork, payment: Payment) -> str | None:
    try:
        method = require_chargeable_method(uow, payment.customer_id, payment.provider)
    except ConflictError:
        return None
    return uow.cipher.decrypt_value(method.token, method.id).decode()


def _get_charged_token(uow: UnitOfWork, payment: Payment) -> str | None:
    """Return the saved method's token, unless it was replaced after `payment` was created."""
    methods = uow.find_rows(METHODS_BY_CUSTOMER, payment.customer_id)
    is_replaced = any(method.created_at > payment.created_at for method in methods)
    return None if is_replaced else _get_chargeable_token(uow, payment)


async def _attempt_charge(
    payment: Payment,
    send_call: ProviderCall[ChargeResult] | None,
    lookup_call: ProviderCall[ChargeResult | None] | None,
    is_final_lookup: bool,
    services: Services,
) -> Command[Outcome]:
    try:
        # `find_charge` pages through a list, which not every provider can filter by customer.
        charge_result = await send_idempotent_request(
            services.http, send_call, lookup_call, resend_first=True
        )
    except KeyReusedError as error:
        return partial(_record_key_reuse, payment, str(error))
    except ProviderDeclinedError:
        return partial(_fail_payment, payment)
    except UnknownOutcomeError as error:
        if isinstance(error, ProviderThrottledError) and not lookup_call:
            return partial(_record_not_executed, payment.id, error.retry)
        return make_noop_command(error.retry)
    except RequestNotFoundError:
        return (
            partial(_fail_payment, payment)
            if is_final_lookup
            else make_noop_command(_NOT_LISTED_YET)
        )
    await ingest_fetched_events(services, payment.provider, charge_result.events)
    return partial(_record_reference, payment.id, charge_result.reference)


def _record_not_executed(payment_id: str, outcome: Outcome, uow: UnitOfWork) -> Outcome:
    """Mark the charge as unsent again, so that its next send is the first."""
    uow.delete(uow.require_row(SentCharge, payment_id))
    return outcome


def _record_key_reuse(payment: Payment, reason: str, uow: UnitOfWork) -> Outcome:
    """Start a recovery, which lists the lost charge that used the key."""
    report_lost_commit(uow, get_id_time(payment.id))
    return Retry(reason)


def _fail_payment(payment: Payment, uow: UnitOfWork) -> Outcome:
    if uow.require_row(Payment, payment.id).status == "pending":
        record_payment_status(uow, payment, "failed")
    return None


def _record_reference(payment_id: str, reference: str, uow: UnitOfWork) -> Outcome:
    payment = uow.require_row(Payment, payment_id)
    if payment.provider_reference is None:
        uow.update(payment, provider_reference=reference)
    return None


def resolve_charge_case(uow: UnitOfWork, payment: Payment) -> None:
    if payment.off_session:
        resolve_case_if_open(uow, "charge_unresolved", payment.id, f"payment_{payment.status}")


CHARGE_QUEUE = Queue(
    CHARGES,
    _process_charge_job,
    (1, 5, 30, 120, 600, *[3600] * 48),
    calls_per_partition=32,
    dependency_type="provider",
)
