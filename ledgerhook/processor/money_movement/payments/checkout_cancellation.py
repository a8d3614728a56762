"""The `checkout_withdrawals` queue: cancel the checkouts of closed orders at the provider."""

from datetime import timedelta
from functools import partial

from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job, enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import (
    ExternalCall,
    Outcome,
    Queue,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.inbox.update_dispatch import record_payment_status
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import PAYMENTS_BY_ORDER, Payment
from ledgerhook.processor.providers.adapter import SupportsCheckoutCancellation
from ledgerhook.processor.providers.calls import ProviderDeclinedError, UnknownOutcomeError
from ledgerhook.processor.providers.registry import get_adapter

_BACKOFF_SECONDS = (5, 30, 120, 600, 3600)
_CANCELLATION_DELAY = timedelta(seconds=1)
"""Lets a webhook that is already stored be processed first, which can make the call unnecessary."""


def cancel_checkouts(uow: UnitOfWork, order: Order) -> None:
    uow.map_items(partial(cancel_checkout, uow), uow.find_rows(PAYMENTS_BY_ORDER, order.id))


def cancel_checkout(uow: UnitOfWork, payment: Payment) -> None:
    if not payment.is_open or not payment.checkout_reference:
        return
    if get_adapter(uow, payment.provider).capabilities.withdraw_checkout:
        enqueue_job(
            uow,
            CHECKOUT_CANCELLATION_QUEUE.name,
            payment.id,
            payment.provider,
            uow.now + _CANCELLATION_DELAY,
        )


def _process_cancellation_job(uow: UnitOfWork, job: Job) -> Outcome | ExternalCall:
    payment = uow.require_row(Payment, job.subject_id)
    # Never dead-lettered: a checkout expires by itself, and received money is posted regardless.
    if not payment.is_open or job.attempts >= len(_BACKOFF_SECONDS):
        return None
    adapter = get_adapter(uow, payment.provider)
    assert isinstance(adapter, SupportsCheckoutCancellation)
    return ExternalCall(partial(_cancel_provider_checkout, adapter, payment))


async def _cancel_provider_checkout(
    adapter: SupportsCheckoutCancellation, payment: Payment, services: Services
) -> Command[Outcome]:
    try:
        await adapter.cancel_checkout(services.http, payment.checkout_reference or "")
    except UnknownOutcomeError as error:
        return make_noop_command(error.retry)
    except ProviderDeclinedError:  # already paid or closed; a webhook or poll will report it
        return make_noop_command(None)
    return lambda uow: record_payment_status(uow, payment, "cancelled")


CHECKOUT_CANCELLATION_QUEUE = Queue(
    "checkout_withdrawals",
    _process_cancellation_job,
    _BACKOFF_SECONDS,
    calls_per_partition=8,
    dependency_type="provider",
)
