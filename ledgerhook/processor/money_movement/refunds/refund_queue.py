"""The `refunds` queue: send each refund with its own idempotency key, and poll its outcome."""

from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.ids import derive_id, get_id_identity
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.infrastructure.queues.queue import (
    DeadLetter,
    Defer,
    ExternalCall,
    Outcome,
    Queue,
    Retry,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.restores import list_recent_restores
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.inbox.update_dispatch import (
    UpdateOrigin,
    apply_provider_update,
)
from ledgerhook.processor.money_movement.payments.receipts import decrypt_receipt
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.amounts import get_unclaimed_amount
from ledgerhook.processor.money_movement.refunds.deferrals import can_defer_refund, defer_refund
from ledgerhook.processor.money_movement.refunds.order_totals import is_topup_payment
from ledgerhook.processor.money_movement.refunds.outcomes import finalize_refund
from ledgerhook.processor.money_movement.refunds.restore_checks import (
    MAY_BE_PAID,
    check_lost_intervals,
    is_checked_by_operator,
)
from ledgerhook.processor.money_movement.refunds.rows import QUEUE, Refund
from ledgerhook.processor.money_movement.wallets.payouts import Payout, payout_requested
from ledgerhook.processor.providers.adapter import (
    PaymentSnapshot,
    RefundRequest,
    SupportsRefunds,
)
from ledgerhook.processor.providers.calls import (
    AmbiguousLookupError,
    InsufficientBalanceError,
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
from ledgerhook.processor.providers.updates import RefundUpdate

_BACKOFF_SECONDS = (1, 2, 4, 8, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 21600, 21600)
_PAUSED_DEFER_SECONDS = 5
_PENDING_TIMEOUT = timedelta(days=14)


def send_refund(uow: UnitOfWork, job: Job) -> Outcome | ExternalCall:
    uow.prefetch_key(Provider, job.dependency)
    refund = uow.require_row(Refund, job.subject_id)
    if not refund.is_open:
        return None
    if uow.require_row(Provider, job.dependency).paused:
        return Defer(_PAUSED_DEFER_SECONDS)
    payment, adapter = uow.require_row(Payment, refund.payment_id), get_adapter(uow, job.dependency)
    assert isinstance(adapter, SupportsRefunds)
    restores = list_recent_restores(uow)
    is_first_send = not (refund.provider_reference or refund.first_sent_at)
    if not refund.provider_reference and any(
        restore.is_holding(job.dependency) for restore in restores
    ):
        return Defer(HOLD_DEFER_SECONDS)
    if restores and is_checked_by_operator(uow, refund):
        restores = []
    if is_first_send:
        if outcome := check_lost_intervals(uow, adapter, refund, restores):
            return outcome
        if reason := _find_rejection_reason(uow, payment):
            finalize_refund(uow, refund, succeeded=False, reason=reason)
            return None
        identity_parts = payment.provider_reference or "", get_id_identity(refund.id)
        provider_key = build_provider_key(uow, refund.id, *identity_parts)
        if refund.deferral_count:
            provider_key = derive_id("ref", *identity_parts, refund.deferral_count)
        refund = uow.update(refund, first_sent_at=uow.now, provider_key=provider_key)
    request = RefundRequest(
        refund.id,
        refund.provider_key or refund.id,
        refund.amount_minor,
        PaymentSnapshot.from_row(payment),
        refund.provider_reference,
        decrypt_receipt(uow, payment),
        may_be_lost=bool(restores),
    )
    send_call = partial(adapter.create_refund, request=request)
    lookup_call = partial(adapter.find_refund, request=request)
    attempt_refund = partial(_attempt_refund, job.dependency, request)
    if refund.provider_reference or not refund.first_sent_at:
        return ExternalCall(partial(attempt_refund, None, lookup_call))
    if is_first_send:
        first_call = partial(_send_unless_found, send_call, lookup_call) if restores else send_call
        return ExternalCall(partial(attempt_refund, first_call, None))
    can_resend = is_key_valid(adapter, refund.first_sent_at, uow.now)
    return ExternalCall(partial(attempt_refund, send_call if can_resend else None, lookup_call))


async def _send_unless_found(
    send_call: ProviderCall[RefundUpdate],
    lookup_call: ProviderCall[RefundUpdate | None],
    http: HttpClient,
) -> RefundUpdate:
    try:
        update = await lookup_call(http)
    except ProviderDeclinedError as error:
        raise UnknownOutcomeError(str(error)) from None
    return update or await send_call(http)


def _find_rejection_reason(uow: UnitOfWork, payment: Payment) -> str | None:
    """Repeat the checks of a refund's request, whose result may have changed while it waited."""
    if get_unclaimed_amount(payment) < 0:
        return "the payment was refunded or disputed at the provider before this was sent"
    if is_topup_payment(uow.require_row(Order, payment.order_id), payment):
        try:
            payout_requested(uow, Payout(payment.customer_id, payment.id))
        except ConflictError as error:
            return f"a payout check failed before this was sent ({error.code})"
    return None


async def _attempt_refund(
    provider: str,
    request: RefundRequest,
    send_call: ProviderCall[RefundUpdate] | None,
    lookup_call: ProviderCall[RefundUpdate | None] | None,
    services: Services,
) -> Command[Outcome]:
    try:
        update = await send_idempotent_request(services.http, send_call, lookup_call)
    except KeyReusedError as error:  # the next attempt's lookup finds the lost refund
        return partial(_record_unknown_outcome, request, Retry(str(error)))
    except AmbiguousLookupError:
        return partial(_record_unknown_outcome, request, MAY_BE_PAID)
    except InsufficientBalanceError as error:
        return partial(_record_insufficient_balance, request, f"{provider} declined it ({error})")
    except ProviderDeclinedError as error:
        return partial(_record_decline, request, f"{provider} declined it ({error})")
    except ProviderThrottledError as error:
        if lookup_call:  # an earlier attempt may have been executed
            return make_noop_command(error.retry)
        return partial(_record_not_executed, request, error.retry)
    except UnknownOutcomeError as error:
        return partial(_record_unknown_outcome, request, error.retry)
    except RequestNotFoundError:
        if request.reference:
            return partial(_schedule_next_poll, request)
        reason = "the lookup did not determine whether it was paid, and a resend could pay twice"
        return partial(_record_unknown_outcome, request, DeadLetter(reason))
    return partial(_record_update, provider, request, update)


def _record_update(
    provider: str, request: RefundRequest, update: RefundUpdate, uow: UnitOfWork
) -> Outcome:
    if update.refund_id is None:  # the response refers to this refund even without its id
        update = replace(update, refund_id=request.refund_id)
    apply_provider_update(update, uow, UpdateOrigin(provider, request.refund_id, uow.now))
    return _schedule_next_poll(request, uow)


def _schedule_next_poll(request: RefundRequest, uow: UnitOfWork) -> Outcome:
    refund = uow.require_row(Refund, request.refund_id)
    if not refund.is_open:
        return None
    age = uow.now - refund.created_at
    if age > _PENDING_TIMEOUT:
        return DeadLetter(f"the provider has kept it pending for {age.days} days")
    return Defer(min(6 * 3600, max(2, age.total_seconds() / 2)))


def _record_insufficient_balance(request: RefundRequest, reason: str, uow: UnitOfWork) -> Outcome:
    refund = uow.require_row(Refund, request.refund_id)
    if refund.provider_reference or not can_defer_refund(uow, refund):
        return _record_decline(request, reason, uow)
    defer_refund(uow, uow.require_row(Payment, refund.payment_id), refund)
    return None


def _record_decline(request: RefundRequest, reason: str, uow: UnitOfWork) -> Outcome:
    refund = uow.require_row(Refund, request.refund_id)
    if refund.is_open and refund.provider_reference is None:
        finalize_refund(uow, refund, succeeded=False, reason=reason)
    return _schedule_next_poll(request, uow)


def _record_not_executed(request: RefundRequest, outcome: Outcome, uow: UnitOfWork) -> Outcome:
    """Mark the refund as unsent again, so that its next send is validated as the first."""
    refund = uow.require_row(Refund, request.refund_id)
    if not refund.is_open:
        return None
    if refund.provider_reference is None:
        uow.update(refund, first_sent_at=None, provider_key=None)
    return outcome


def _record_unknown_outcome(
    request: RefundRequest, outcome: Retry | DeadLetter, uow: UnitOfWork
) -> Outcome:
    refund = uow.require_row(Refund, request.refund_id)
    if not refund.is_open:
        return None
    if refund.provider_reference is None:
        uow.update(refund, status="unknown")
    return outcome


REFUND_QUEUE = Queue(
    QUEUE, send_refund, _BACKOFF_SECONDS, calls_per_partition=512, dependency_type="provider"
)
