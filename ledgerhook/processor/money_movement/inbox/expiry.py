"""The end of an unmatched webhook's retention. The money that it reports is listed in a case."""

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id
from ledgerhook.processor.money_movement.cases.lifecycle import open_case
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT
from ledgerhook.processor.money_movement.inbox.rows import QUEUE, Webhook
from ledgerhook.processor.money_movement.inbox.webhook_queue import get_webhook_updates
from ledgerhook.processor.money_movement.records.payments import PAYMENT_BY_REFERENCE
from ledgerhook.processor.providers.updates import PaymentReceived


def expire_unmatched_webhook(uow: UnitOfWork, webhook_id: str) -> None:
    """Delete the webhook's job, so that it is purged, unless its payment is registered."""
    job = uow.get(Job, build_job_id(QUEUE, webhook_id))
    if job is None or job.waits_for is None:
        return
    provider, _, reference = job.waits_for.partition(":")
    if uow.find_row(PAYMENT_BY_REFERENCE, (reference, provider)):
        return
    webhook = uow.require_row(Webhook, webhook_id)
    updates = get_webhook_updates(uow, webhook)
    for update in () if isinstance(updates, Exception) else updates:
        if isinstance(update, PaymentReceived):
            _report_unmatched_payment(uow, webhook, update)
    uow.delete(job)


def _report_unmatched_payment(uow: UnitOfWork, webhook: Webhook, update: PaymentReceived) -> None:
    # One case per provider and day, because a shared account can have thousands of such payments.
    received_date = webhook.received_at.date()
    subject_id = f"{webhook.provider}:{received_date}"
    case = uow.find_row(CASE_BY_SUBJECT, (subject_id, "payments_unmatched"))
    payments = (case.evidence["payments"] if case else {}) | {
        update.reference: format_amount(update.amount_minor, update.currency)
    }
    summary = (
        f"No order adopted {len(payments)} of the payments that {webhook.provider} reported on"
        f" {received_date}. They are not posted, and their webhooks are purged."
    )
    open_case(
        uow, "payments_unmatched", subject_id, summary, provider=webhook.provider, payments=payments
    )
