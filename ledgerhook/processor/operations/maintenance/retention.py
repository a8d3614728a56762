"""Retention tasks. Financial history, audit records, consents and identities are never purged."""

from ledgerhook.processor.base.ids import get_id_lower_bound
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    process_due_keys,
    purge_rows,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.inbox.expiry import expire_unmatched_webhook
from ledgerhook.processor.money_movement.inbox.storage import RETENTION
from ledgerhook.sql import load_queries


@define_maintenance_task(name="purge_webhooks")
async def purge_webhooks(services: Services) -> int:
    cutoff_id = f"whk_{get_id_lower_bound(services.db.clock() - RETENTION)}"
    queries = load_queries("maintenance")
    await process_due_keys(
        services.db, queries["list_expired_unmatched_webhooks"], expire_unmatched_webhook, cutoff_id
    )
    return await purge_rows(services.db, queries["purge_webhooks"], cutoff_id)


@define_maintenance_task(name="purge_api_answers")
async def purge_stored_responses(services: Services) -> int:
    return await purge_rows(services.db, load_queries("maintenance")["purge_stored_responses"])
