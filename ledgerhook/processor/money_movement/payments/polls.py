"""Polling of one payment: with backoff while it is open, on a poll trigger, or on request."""

from datetime import timedelta
from functools import partial

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.ids import get_id_lower_bound
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import define_maintenance_task
from ledgerhook.processor.infrastructure.queues.jobs import Job, enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import (
    Defer,
    ExternalCall,
    Outcome,
    Queue,
    Retry,
    Throttled,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.cases.lifecycle import resolve_case_if_open
from ledgerhook.processor.money_movement.inbox.lost_payments import LostPayment
from ledgerhook.processor.money_movement.inbox.storage import ingest_fetched_events
from ledgerhook.processor.money_movement.inbox.update_dispatch import (
    UnmatchedUpdateError,
    UpdateOrigin,
)
from ledgerhook.processor.money_movement.payments.backfill import CLOCK_SKEW_MARGIN, backfill_events
from ledgerhook.processor.money_movement.payments.checkout_cancellation import cancel_checkout
from ledgerhook.processor.money_movement.payments.fees import version_fetched_event
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import (
    CONFIRMATIONS,
    PAYMENT_BY_REFERENCE,
    Payment,
)
from ledgerhook.processor.providers.adapter import (
    Adapter,
    PaymentSnapshot,
    SupportsListing,
    SupportsPolling,
)
from ledgerhook.processor.providers.calls import ProviderDeclinedError, UnknownOutcomeError
from ledgerhook.processor.providers.registry import get_adapter
from ledgerhook.processor.providers.updates import UnconfirmedUpdate
from ledgerhook.sql import load_queries

FIRST_POLL_DELAY = timedelta(minutes=2)
"""Much longer than any transaction, so no payment commits behind the cursor."""
ADOPTED_FIRST_POLL_DELAY = timedelta(minutes=10)
_MAX_POLL_INTERVAL_SECONDS = 6 * 3600
_LOST_PAYMENT_DEFER_SECONDS = 60
# Measured from `Order.expires_at`. A bank debit can take two weeks.
_POLL_TIMEOUT, _DECLINED_POLL_TIMEOUT = timedelta(days=21), timedelta(hours=1)


@define_maintenance_task(name="start_polls", interval_seconds=30)
async def start_polls(services: Services) -> int:
    db, total_count = services.db, 0
    now, sql = db.clock(), load_queries("polls")["start_polls"]
    id_upper_bound = f"pay_{get_id_lower_bound(now - FIRST_POLL_DELAY)}"
    while batch_count := (
        await db.execute_bulk_write(sql, now, id_upper_bound, ADOPTED_FIRST_POLL_DELAY)
    )[0][0]:
        total_count += batch_count
    return total_count


def _process_poll_job(uow: UnitOfWork, job: Job) -> Outcome | ExternalCall:
    payment = uow.require_row(Payment, job.subject_id)
    if not payment.is_open:
        return None
    order, adapter = uow.require_row(Order, payment.order_id), get_adapter(uow, payment.provider)
    if order.paid_at:  # by another payment
        cancel_checkout(uow, payment)
    if not adapter.capabilities.polling:
        return None
    timeout = _DECLINED_POLL_TIMEOUT if payment.status == "failed" else _POLL_TIMEOUT
    is_last_poll = uow.now > order.expires_at + timeout
    interval_seconds = min(
        (uow.now - payment.created_at).total_seconds() / 2, _MAX_POLL_INTERVAL_SECONDS
    )

    async def poll_provider(services: Services) -> Command[Outcome]:
        outcome: Outcome = None if is_last_poll else Defer(interval_seconds)
        if retry := await _try_fetch_updates(services, adapter, payment):
            if isinstance(retry, Throttled):
                return make_noop_command(retry)
            log.warning("poll_failed", payment_id=payment.id, reason=retry.reason)
            if services.db.clock() <= order.expires_at + _POLL_TIMEOUT:
                outcome = Defer(
                    min(max(interval_seconds, retry.after_seconds), _MAX_POLL_INTERVAL_SECONDS)
                )
        return lambda uow: outcome if uow.require_row(Payment, payment.id).is_open else None

    return ExternalCall(poll_provider)


def enqueue_confirmation(update: UnconfirmedUpdate, uow: UnitOfWork, origin: UpdateOrigin) -> None:
    payment = uow.find_row(PAYMENT_BY_REFERENCE, (update.reference, origin.provider))
    if payment is None:
        raise UnmatchedUpdateError(origin.provider, update.reference)
    enqueue_job(uow, CONFIRMATIONS, payment.id, payment.provider)


def _process_confirmation_job(uow: UnitOfWork, job: Job) -> ExternalCall:
    uow.prefetch_key(Payment, job.subject_id)
    adapter = get_adapter(uow, job.lane)
    if payment := uow.get(Payment, job.subject_id):
        return ExternalCall(partial(_confirm_payment, adapter, payment))
    lost_payment = uow.require_row(LostPayment, job.subject_id)
    return ExternalCall(partial(_confirm_lost_payment, adapter, lost_payment))


async def _confirm_lost_payment(
    adapter: Adapter, payment: LostPayment, services: Services
) -> Command[Outcome]:
    """Fetch what no event reports, such as a fee. A failure opens no case: the payment has one."""
    assert isinstance(adapter, SupportsPolling)
    amount_minor, reference = payment.received_minor, payment.provider_reference
    snapshot = PaymentSnapshot(
        payment.id, payment.currency or "", amount_minor, reference, None, amount_minor, 0, 0, None
    )
    try:
        events = await adapter.fetch_payment(services.http, snapshot)
    except UnknownOutcomeError:
        return make_noop_command(Defer(_LOST_PAYMENT_DEFER_SECONDS))
    except ProviderDeclinedError:  # an order that adopts the payment fetches it again
        return make_noop_command(None)
    await ingest_fetched_events(services, payment.provider, events)
    return make_noop_command(None)


async def _confirm_payment(
    adapter: Adapter, payment: Payment, services: Services
) -> Command[Outcome]:
    if retry := await _try_fetch_updates(services, adapter, payment):
        return make_noop_command(retry)
    return lambda uow: resolve_case_if_open(
        uow, "notification_unconfirmed", payment.id, "confirmed"
    )


async def _try_fetch_updates(
    services: Services, adapter: Adapter, payment: Payment
) -> Retry | None:
    try:
        await _fetch_updates(services, adapter, payment)
    except UnknownOutcomeError as error:
        return error.retry
    except ProviderDeclinedError as error:
        return Retry(str(error))
    return None


async def _fetch_updates(services: Services, adapter: Adapter, payment: Payment) -> None:
    if isinstance(adapter, SupportsPolling):
        if payment.provider_reference or payment.checkout_reference:
            events = await adapter.fetch_payment(services.http, PaymentSnapshot.from_row(payment))
            events = [version_fetched_event(event, payment) for event in events]
            await ingest_fetched_events(services, payment.provider, events)
    else:
        assert isinstance(adapter, SupportsListing)
        await backfill_events(services, adapter, payment.created_at - CLOCK_SKEW_MARGIN)


async def reconcile_with_provider(services: Services, payment_id: str) -> None:
    def read_payment_and_adapter(uow: UnitOfWork) -> tuple[Payment, Adapter]:
        payment = uow.require_row(Payment, payment_id)
        return payment, get_adapter(uow, payment.provider)

    payment, adapter = await services.db.read_snapshot(read_payment_and_adapter)
    if not (adapter.capabilities.polling or adapter.capabilities.listing):
        detail = f"{payment.provider} cannot be polled. Have it resend the webhook."
        raise ConflictError("reconcile_not_supported", detail)
    try:
        await _fetch_updates(services, adapter, payment)
    except ProviderDeclinedError as error:
        raise ConflictError(
            "provider_declined", f"{payment.provider} rejected the request: {error}"
        ) from None
    except UnknownOutcomeError as error:
        raise error.to_request_error(payment.provider) from None


POLL_QUEUE = Queue(
    "polls", _process_poll_job, (60, 600, 3600), calls_per_partition=4, dependency_type="provider"
)
CONFIRMATION_QUEUE = Queue(
    CONFIRMATIONS,
    _process_confirmation_job,
    (1, 5, 15, 60, 300, *[3600] * 24),
    calls_per_partition=32,
    dependency_type="provider",
)
