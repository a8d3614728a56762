"""Purges events, notifications and delivery attempts. The ledger and orders keep the history."""

from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    purge_rows,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries


@define_maintenance_task(name="purge_outbox")
async def purge_outbox(services: Services) -> int:
    statements = ("purge_events", "purge_notifications", "purge_delivery_attempts")
    return sum([await purge_rows(services.db, load_queries("outbox")[name]) for name in statements])
