"""The check that a renewal's order stays within the customer's consent."""

from itertools import takewhile

from ledgerhook.processor.commerce.agreed_terms import (
    CHANGES_BY_ENTITLEMENT,
    get_order_version,
    infer_agreed_version,
    list_worse_terms,
    reject_worse_terms,
)
from ledgerhook.processor.commerce.catalog import CatalogVersion
from ledgerhook.processor.commerce.quotes import require_agreed_price
from ledgerhook.processor.commerce.renewals.rows import CONSENTS_BY_RENEWAL, AutoRenewal
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.orders import Order


def get_consented_plan(uow: UnitOfWork, renewal: AutoRenewal, order: Order) -> CatalogVersion:
    if renewal.catalog_version_id:
        return uow.require_row(CatalogVersion, renewal.catalog_version_id)
    consent = uow.find_rows(CONSENTS_BY_RENEWAL, renewal.entitlement_id)[-1]
    return infer_agreed_version(uow, order, consent.created_at, is_item_named=False)


def _find_plan_change_order(uow: UnitOfWork, entitlement_id: str, plan: str) -> Order | None:
    """Return the order with which the customer last changed the subscription to `plan`."""
    changes = uow.find_rows(CHANGES_BY_ENTITLEMENT, entitlement_id)
    recent_changes = list(takewhile(lambda change: change.plan == plan, reversed(changes)))
    order_id = recent_changes[-1].order_id if recent_changes else None
    order = uow.require_row(Order, order_id) if order_id else None
    return order if order and order.plan == plan else None


def require_consented_terms(uow: UnitOfWork, renewal: AutoRenewal, order: Order) -> None:
    """Raise `ConflictError` if `order` costs more or grants less than the customer agreed to."""
    require_agreed_price(order, renewal.max_price_minor)
    agreed, offered = get_consented_plan(uow, renewal, order), get_order_version(uow, order)
    if offered.code != agreed.code and (
        plan_change := _find_plan_change_order(uow, renewal.entitlement_id, offered.code)
    ):
        # The customer chose the new plan's limits and price, but not more frequent charges.
        reject_worse_terms(["period_days"] if offered.period_days < agreed.period_days else [])
        agreed = get_order_version(uow, plan_change)
        if not renewal.max_price_chosen:
            require_agreed_price(order, agreed.prices.get(order.currency, 0))
    reject_worse_terms(list_worse_terms(agreed, offered, order.currency))
