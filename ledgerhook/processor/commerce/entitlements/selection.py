"""Selection of the subscription that a request refers to, and checks of its capacity."""

from ledgerhook.processor.base.errors import ConflictError, NotFoundError
from ledgerhook.processor.commerce.catalog import CatalogVersion
from ledgerhook.processor.commerce.entitlements.limits import (
    prefetch_subscription_slots,
    require_slot,
)
from ledgerhook.processor.commerce.entitlements.rows import ENTITLEMENTS_BY_CUSTOMER, Entitlement
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork

MAX_SPANS = 400


def find_entitlement(
    uow: UnitOfWork, customer_id: str, entitlement_id: str | None, plan: str | None = None
) -> Entitlement | None:
    """Return the entitlement `entitlement_id`, else the only active one, else the last to end.

    Without `entitlement_id`, `plan` restricts the candidates if it is set.
    """
    prefetch_subscription_slots(uow, customer_id)
    entitlements = uow.find_rows(ENTITLEMENTS_BY_CUSTOMER, customer_id)
    if entitlement_id:
        if not (
            matches := [
                entitlement for entitlement in entitlements if entitlement.id == entitlement_id
            ]
        ):
            raise NotFoundError("entitlement", entitlement_id)
        return matches[0]
    entitlements = [entitlement for entitlement in entitlements if plan in (None, entitlement.plan)]
    active_entitlements = [
        entitlement for entitlement in entitlements if entitlement.is_active(uow.now)
    ]
    if len(active_entitlements) > 1:
        message = "is required, because the customer has several subscriptions"
        entitlement_ids = [entitlement.id for entitlement in active_entitlements]
        raise build_field_error(
            "entitlement_id", message, "entitlement_ambiguous", entitlement_ids=entitlement_ids
        )
    return max(
        active_entitlements or entitlements,
        key=lambda entitlement: entitlement.ends_at,
        default=None,
    )


def select_entitlement(
    uow: UnitOfWork, customer_id: str, entitlement_id: str | None
) -> Entitlement:
    if entitlement := find_entitlement(uow, customer_id, entitlement_id):
        return entitlement
    raise ConflictError(
        "no_subscription", "The customer has no subscription. Order a purchase first."
    )


def require_active_entitlement(uow: UnitOfWork, entitlement: Entitlement) -> None:
    if not entitlement.is_active(uow.now):
        raise ConflictError(
            "subscription_not_active", "The subscription has ended. Extend it first."
        )


def require_period_capacity(
    uow: UnitOfWork, entitlement: Entitlement, plan: CatalogVersion
) -> None:
    require_span_capacity(entitlement.schedule)
    require_slot(uow, entitlement.customer_id, plan, entitlement.id)


def require_span_capacity(spans: list[object]) -> None:
    if len(spans) >= MAX_SPANS:
        detail = f"A subscription holds at most {MAX_SPANS} periods to come, and as many add-ons."
        raise ConflictError("subscription_full", detail)
