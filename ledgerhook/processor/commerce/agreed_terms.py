"""Comparison of the catalog version that an order buys with the one that the customer agreed to."""

from datetime import datetime

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import CatalogItemType, CatalogVersion, build_version_id
from ledgerhook.processor.commerce.entitlements.rows import Entitlement, EntitlementChange
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.orders import Order

CHANGES_BY_ENTITLEMENT = Index(EntitlementChange, "entitlement_id", parent=Entitlement)
_VERSIONS_BY_ITEM = Index(
    CatalogVersion, "kind", "code", unprotected="only versions published in the past are read"
)


def _get_catalog_item(order: Order) -> tuple[CatalogItemType, str]:
    terms = Terms.from_order(order)
    return ("addon", terms.addon) if terms.addon else ("plan", terms.plan)


def get_order_version_id(order: Order) -> str | None:
    """Return the id of the catalog version that `order` buys; None for goods and top-ups."""
    if order.terms is None:
        return None
    return build_version_id(*_get_catalog_item(order), Terms.from_order(order).version)


def get_order_version(uow: UnitOfWork, order: Order) -> CatalogVersion:
    return uow.require_row(CatalogVersion, get_order_version_id(order))


def infer_agreed_version(
    uow: UnitOfWork, order: Order, agreed_at: datetime, *, is_item_named: bool
) -> CatalogVersion:
    """Return the version that the request for `order` would have bought at `agreed_at`.

    0.1.0 stored only the time of an agreement. Unless `is_item_named`, the agreement was for the
    plan that the subscription had at that time.
    """
    kind, code = _get_catalog_item(order)
    if not is_item_named:
        changes = uow.find_rows(CHANGES_BY_ENTITLEMENT, order.entitlement_id)
        code = next((each.plan for each in reversed(changes) if each.created_at <= agreed_at), code)
    versions = uow.find_rows(_VERSIONS_BY_ITEM, (kind, code))
    return next((each for each in reversed(versions) if each.created_at <= agreed_at), versions[0])


def list_worse_terms(agreed: CatalogVersion, offered: CatalogVersion, currency: str) -> list[str]:
    """Return the fields in which `offered` is worse than `agreed`. The caller checks the total."""

    def is_limit_lower(name: str) -> bool:
        agreed_limit, offered_limit = agreed.limits[name], offered.limits.get(name, 0)
        return offered_limit is not None and (agreed_limit is None or offered_limit < agreed_limit)

    # A prorated total falls with the remaining time, which can hide a higher price.
    is_prorated = offered.proration not in (None, "none")
    is_worse_by_field = {
        "plan": offered.code != agreed.code,
        "period_days": offered.period_days < agreed.period_days,
        "limits": any(map(is_limit_lower, agreed.limits)),
        "proration": is_prorated and offered.proration != agreed.proration,
        "prices": is_prorated and offered.get_price(currency) > agreed.prices.get(currency, 0),
    }
    return [field for field, is_worse in is_worse_by_field.items() if is_worse]


def reject_worse_terms(fields: list[str]) -> None:
    if fields:
        detail = f"The customer has not agreed to the change of {', '.join(fields)}."
        raise ConflictError("terms_changed", detail, fields=fields)
