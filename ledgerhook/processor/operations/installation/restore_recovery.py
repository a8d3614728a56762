"""Recovery of what the lost interval of a restore did at the providers. It lifts the hold."""

import asyncio
from datetime import datetime, timedelta
from functools import partial

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.ids import get_id_lower_bound
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.db.cursors import open_cursor
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import define_maintenance_task
from ledgerhook.processor.infrastructure.restores import (
    LOST_INTERVAL_MARGIN,
    Restore,
    detect_restore,
    list_recent_restores,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.cases.lifecycle import open_case
from ledgerhook.processor.money_movement.inbox.webhook_queue import process_webhook_inline
from ledgerhook.processor.money_movement.payments.backfill import backfill_events, list_adapters
from ledgerhook.processor.money_movement.payments.checkout import adopt_order_payments
from ledgerhook.processor.money_movement.payments.identity import (
    build_payment_identity,
    build_purpose,
)
from ledgerhook.processor.money_movement.refunds.rows import Refund
from ledgerhook.processor.money_movement.withdrawals.lifecycle import Withdrawal
from ledgerhook.processor.providers.adapter import Adapter, SupportsListing
from ledgerhook.processor.providers.calls import ProviderDeclinedError
from ledgerhook.sql import load_queries

_POLLED_PAYMENT_AGE = timedelta(days=30)
_PAYOUT_REPEAT_WINDOW = timedelta(days=1)
"""How long after a restore a requested manual payout may repeat a lost one."""


@define_maintenance_task(name="recover_after_restore", interval_seconds=5)
async def recover_after_restore(services: Services) -> int:
    """Recover each provider that a restore holds, and return the number of finished restores."""
    db = services.db
    await detect_restore(db)
    restores = [
        restore
        for restore in await db.read_snapshot(list_recent_restores)
        if restore.finished_at is None
    ]
    if not restores:
        return 0
    coroutines = [
        _recover_provider(services, adapter, holding_restores)
        for adapter in await list_adapters(db)
        if (holding_restores := [row for row in restores if row.is_holding(adapter.name)])
    ]
    results = await asyncio.gather(*coroutines, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    await review_after_restore.function(services)
    restore_ids = [restore.id for restore in restores]
    await db.execute_bulk_write(load_queries("restores")["finish_restores"], restore_ids)
    return len(restores)


async def _recover_provider(services: Services, adapter: Adapter, restores: list[Restore]) -> None:
    db, queries = services.db, load_queries("restores")
    since = min(restore.lost_since for restore in restores) - LOST_INTERVAL_MARGIN
    problem = None
    if isinstance(adapter, SupportsListing):
        try:
            await backfill_events(services, adapter, since)
        except ProviderDeclinedError as error:  # a retry would be rejected too
            problem = f"rejected the request for its event list ({error})"
            log.warning("restore_recovery_declined", provider=adapter.name, reason=str(error))
    elif not adapter.test_only:
        problem = "has no event list"
    webhook_ids = await db.fetch_rows(queries["list_unprocessed_webhooks"], adapter.name)
    await asyncio.gather(
        *(db.commit_command(partial(process_webhook_inline, row[0])) for row in webhook_ids)
    )
    if problem and any(restore.confirmed for restore in restores):
        await _report_unlisted_provider(db, adapter, since, problem)
    restore_ids = [restore.id for restore in restores]
    await db.execute_bulk_write(queries["mark_provider_recovered"], restore_ids, adapter.name)


async def _report_unlisted_provider(
    db: Database, adapter: Adapter, since: datetime, problem: str
) -> None:
    if adapter.capabilities.polling:
        first_id = f"pay_{get_id_lower_bound(since - _POLLED_PAYMENT_AGE)}"
        sql = load_queries("restores")["enqueue_confirmations"]
        await db.execute_bulk_write(sql, adapter.name, first_id, db.clock())
    advice = (
        "Enter its payments and refunds since then again, and do not pay those refunds twice."
        if adapter.capabilities.operator_confirms
        else "Have it resend its webhooks since then."
    )
    summary = (
        f"The database lost commits after {since:%Y-%m-%d %H:%M} UTC, and {adapter.name}"
        f" {problem}. {advice}"
    )
    await db.commit_command(
        lambda uow: open_case(uow, "restore_review", adapter.name, summary, provider=adapter.name)
    )


@define_maintenance_task(name="review_after_restore", interval_seconds=30)
async def review_after_restore(services: Services) -> int:
    """Match what callers have, or create again, to what a confirmed restore may have lost."""
    db = services.db
    restores = [row for row in await db.read_snapshot(list_recent_restores) if row.confirmed]
    if not restores:
        return 0
    repeated_until = max(restore.detected_at for restore in restores) + _PAYOUT_REPEAT_WINDOW
    sql = load_queries("restores")["list_unreviewed_payouts"]
    commands = [
        partial(_open_manual_payout_case, payout_id)
        for (payout_id,) in await db.fetch_rows(sql, get_id_lower_bound(repeated_until))
    ] + [
        partial(adopt_order_payments, order_id)
        for order_id in await _find_orders_of_lost_payments(db, restores)
    ]
    await asyncio.gather(*map(db.commit_command, commands))
    return len(commands)


def _open_manual_payout_case(payout_id: str, uow: UnitOfWork) -> None:
    payout: Refund | Withdrawal = (
        uow.require_row(Refund, payout_id)
        if payout_id.startswith("ref_")
        else uow.require_row(Withdrawal, payout_id)
    )
    summary = (
        f"The {payout.resource_name} of {format_amount(payout.amount_minor, payout.currency)} may"
        " have been paid in the interval that a restore lost. Check the bank before you pay it."
    )
    if isinstance(payout, Withdrawal):
        open_case(uow, "restore_review", payout.id, summary, reopen=False)
    elif payout.is_open:
        open_case(uow, "manual_refund", payout.id, summary, restored=True)


async def _find_orders_of_lost_payments(db: Database, restores: list[Restore]) -> list[str]:
    queries = load_queries("restores")
    identities = {identity for (identity,) in await db.fetch_rows(queries["list_lost_identities"])}
    if not identities:
        return []
    since, order_ids = min(restore.lost_since for restore in restores), []
    async with (
        db.open_transaction("begin_report") as conn,
        open_cursor(conn, queries["list_unpaid_orders"], since) as pages,
    ):
        async for page in pages:
            order_ids += [
                order_id
                for order_id, *purpose_fields in page
                if not identities.isdisjoint(
                    build_payment_identity(build_purpose(*purpose_fields), off_session=off_session)
                    for off_session in (False, True)
                )
            ]
    return order_ids
