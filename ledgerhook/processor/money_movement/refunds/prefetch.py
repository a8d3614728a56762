"""Load hooks with which the send of a refund and the recording of its outcome each run once."""

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.infrastructure.restores import list_recent_restores
from ledgerhook.processor.money_movement.records.orders import FULFILLMENTS_BY_ORDER, Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.outcomes import REFUND_CASES
from ledgerhook.processor.money_movement.refunds.rows import (
    QUEUE,
    REFUNDS_BY_PAYMENT,
    PaymentReversal,
    Refund,
)
from ledgerhook.processor.money_movement.wallets.rows import WalletHold
from ledgerhook.processor.providers.idempotency import has_legacy_workers
from ledgerhook.processor.providers.registry import Provider


def prefetch_job_refunds(uow: UnitOfWork, jobs: list[Job]) -> None:
    if refund_jobs := [job for job in jobs if job.queue == QUEUE]:
        uow.prefetch_keys(Provider, {job.dependency for job in refund_jobs})
        uow.prefetch_keys(Refund, [job.subject_id for job in refund_jobs])
        if not all(job.lease for job in refund_jobs):  # only a send reads these
            uow.prefetch_inputs(list_recent_restores)
            uow.prefetch_inputs(has_legacy_workers)


def prefetch_open_refund_inputs(uow: UnitOfWork, refunds: list[Refund]) -> None:
    # The customer's lock is held by now, so a row that is found absent stays absent.
    open_refunds = [refund for refund in refunds if refund.is_open]
    uow.prefetch_keys(Payment, [refund.payment_id for refund in open_refunds])
    uow.prefetch_keys(Order, [refund.order_id for refund in open_refunds])
    sent_refunds = [refund for refund in open_refunds if refund.first_sent_at]
    uow.prefetch_keys(WalletHold, [refund.id for refund in sent_refunds])
    uow.prefetch_keys(PaymentReversal, [refund.payment_id for refund in sent_refunds])
    for refund in sent_refunds:
        uow.prefetch_key(REFUND_CASES, refund.id)
        uow.prefetch_key(REFUNDS_BY_PAYMENT, refund.payment_id)
        uow.prefetch_key(FULFILLMENTS_BY_ORDER, refund.order_id)
