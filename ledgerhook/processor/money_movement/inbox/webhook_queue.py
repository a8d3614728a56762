"""The `webhooks` queue: parse a stored event into provider updates and apply them."""

from collections.abc import Sequence
from functools import partial

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id
from ledgerhook.processor.infrastructure.queues.queue import (
    DeadLetter,
    Outcome,
    Queue,
    WaitForSignal,
    apply_outcome,
)
from ledgerhook.processor.money_movement.inbox.lost_payments import (
    record_unmatched_updates,
    release_adopted_payments,
)
from ledgerhook.processor.money_movement.inbox.rows import QUEUE, Webhook
from ledgerhook.processor.money_movement.inbox.update_dispatch import (
    UnmatchedUpdateError,
    UpdateOrigin,
    apply_provider_update,
)
from ledgerhook.processor.money_movement.records.payments import PAYMENT_BY_REFERENCE
from ledgerhook.processor.providers.registry import Provider, get_adapter
from ledgerhook.processor.providers.updates import (
    IgnoredEventError,
    InvalidPayloadError,
    PaymentReceived,
    PaymentUpdate,
    ProviderUpdate,
)


def prefetch_webhooks(uow: UnitOfWork, jobs: list[Job]) -> None:
    if webhook_jobs := [job for job in jobs if job.queue == QUEUE]:
        uow.prefetch_keys(Provider, {job.lane for job in webhook_jobs})
        uow.prefetch_keys(Webhook, [job.subject_id for job in webhook_jobs])


def prefetch_webhook_payments(uow: UnitOfWork, webhooks: list[Webhook]) -> None:
    for webhook in webhooks:
        updates = get_webhook_updates(uow, webhook)
        for update in () if isinstance(updates, Exception) else updates:
            if isinstance(update, PaymentReceived):
                uow.prefetch_key(PAYMENT_BY_REFERENCE, (update.reference, webhook.provider))


def process_webhook(uow: UnitOfWork, job: Job) -> Outcome:
    webhook = uow.get(Webhook, job.subject_id)
    if webhook is None:
        return None
    updates = get_webhook_updates(uow, webhook)
    if isinstance(updates, IgnoredEventError):
        return _ignore_webhook(uow, webhook, str(updates))
    if isinstance(updates, InvalidPayloadError):
        return DeadLetter(str(updates))
    origin = UpdateOrigin(webhook.provider, webhook.provider_event_id, webhook.received_at)

    try:
        with uow.open_savepoint():
            uow.map_items(lambda update: apply_provider_update(update, uow, origin), updates)
    except InvalidPayloadError as error:
        return DeadLetter(str(error))
    except UnmatchedUpdateError as error:
        record_unmatched_updates(uow, origin, error.signal, updates)
        if all(isinstance(update, PaymentUpdate) for update in updates):
            return _ignore_webhook(uow, webhook, "not_our_payment")  # it moves no money
        return WaitForSignal(error.signal)
    if job.attempts:  # it was unmatched before, which is when a lost payment is posted
        release_adopted_payments(uow, webhook.provider, updates)
    return None


def get_webhook_updates(
    uow: UnitOfWork, webhook: Webhook
) -> Sequence[ProviderUpdate] | IgnoredEventError | InvalidPayloadError:
    """Return the updates in `webhook`, or the parse error. Each body is parsed once per batch."""
    return uow.memoize_value(webhook.id, partial(_parse_webhook, uow, webhook))


def _parse_webhook(
    uow: UnitOfWork, webhook: Webhook
) -> Sequence[ProviderUpdate] | IgnoredEventError | InvalidPayloadError:
    adapter = get_adapter(uow, webhook.provider)
    try:
        return adapter.parse_event(uow.cipher.decrypt_value(webhook.body, webhook.id))
    except (IgnoredEventError, InvalidPayloadError) as error:
        return type(error)(str(error))  # without its traceback, which holds the body


def process_webhook_inline(webhook_id: str, uow: UnitOfWork) -> None:
    """Process the webhook's job in `uow`, for a caller that reads the result immediately."""
    if job := uow.get(Job, build_job_id(QUEUE, webhook_id)):
        apply_outcome(uow, job, process_webhook(uow, job), is_after_call=False)


def _ignore_webhook(uow: UnitOfWork, webhook: Webhook, reason: str) -> Outcome:
    uow.update(webhook, ignored_reason=reason)
    uow.log_on_commit("webhook_ignored", event_id=webhook.provider_event_id, reason=reason)
    return None


WEBHOOK_QUEUE = Queue(QUEUE, process_webhook, (1, 5, 30, 120, 600))
