"""Events for time-based changes: upcoming expiry, expiry, a plan transition and add-on expiry."""

from ledgerhook.processor.commerce.entitlements.changes import revise_entitlement
from ledgerhook.processor.commerce.entitlements.models import (
    emit_entitlement_event,
    get_effective_state,
)
from ledgerhook.processor.commerce.entitlements.rows import Entitlement, EntitlementAction
from ledgerhook.processor.commerce.entitlements.schedule import (
    filter_unexpired_spans,
    get_expiry_warning_time,
)
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    process_due_keys,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries


def process_due_entitlement(uow: UnitOfWork, entitlement_id: str) -> None:
    entitlement = uow.require_row(Entitlement, entitlement_id)
    if entitlement.due_at is None or entitlement.due_at > uow.now:
        return
    if entitlement.ends_at <= uow.now:
        with derive_event_ids(uow, entitlement.id, entitlement.ends_at):
            revise_entitlement(uow, entitlement, "ended", [])
        return
    last_emitted_state = get_effective_state(entitlement, entitlement.periods, entitlement.addons)
    periods, addons = (
        filter_unexpired_spans(spans, uow.now)
        for spans in (entitlement.periods, entitlement.addons)
    )
    is_ending = get_expiry_warning_time(periods[-1]) <= uow.now
    action: EntitlementAction | None = (
        None
        if last_emitted_state == get_effective_state(entitlement, periods, addons)
        else "changed"
    )
    revise_entitlement(uow, entitlement, action, periods, warned=is_ending)
    if is_ending and not entitlement.warned:
        emit_entitlement_event(uow, "ending", entitlement, periods, addons)


@define_maintenance_task(name="expire_entitlements")
async def expire_entitlements(services: Services) -> int:
    return await process_due_keys(
        services.db, load_queries("commerce")["list_due_entitlements"], process_due_entitlement
    )
