"""Add-ons: additional capacity on an active subscription."""

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import require_version_on_sale
from ledgerhook.processor.commerce.entitlements.changes import revise_entitlement
from ledgerhook.processor.commerce.entitlements.limits import list_unpaid_orders
from ledgerhook.processor.commerce.entitlements.operations import (
    SpanSale,
    build_order_period,
    get_order_entitlement,
)
from ledgerhook.processor.commerce.entitlements.rows import Entitlement
from ledgerhook.processor.commerce.entitlements.schedule import filter_unexpired_spans
from ledgerhook.processor.commerce.entitlements.selection import (
    require_active_entitlement,
    require_span_capacity,
    select_entitlement,
)
from ledgerhook.processor.commerce.proration import (
    DAY_SECONDS,
    calculate_covered_seconds,
    calculate_prorated_charge,
)
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.lifecycle import close_order
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.orders.operations import Price
from ledgerhook.processor.money_movement.records.orders import Order


def require_addon_subscription(uow: UnitOfWork, order: Order) -> None:
    if order.addon:
        require_active_entitlement(uow, get_order_entitlement(uow, order))


def cancel_unpaid_addons(uow: UnitOfWork, entitlement: Entitlement) -> None:
    if not entitlement.is_active(uow.now):
        addon_orders = [
            order
            for order in list_unpaid_orders(uow, entitlement.customer_id)
            if order.addon and order.entitlement_id == entitlement.id
        ]
        uow.map_items(lambda order: close_order(uow, order, "cancelled"), addon_orders)


class Addon(SpanSale):
    name = "addon"
    accepted_fields = ("addon", "entitlement_id")

    def calculate_price(self, uow: UnitOfWork, request: OrderRequest) -> Price:
        entitlement = select_entitlement(uow, request.customer_id, request.entitlement_id)
        addon = require_version_on_sale(uow, "addon", request.addon)
        require_active_entitlement(uow, entitlement)
        require_span_capacity(entitlement.capacity)
        plan = filter_unexpired_spans(entitlement.periods, uow.now)[0].code
        if addon.plans and plan not in addon.plans:
            raise ConflictError("addon_not_applicable", f"{addon.code} cannot be added to {plan}.")
        period_seconds, remaining_time = (
            addon.period_days * DAY_SECONDS,
            entitlement.ends_at - uow.now,
        )
        covered_seconds = calculate_covered_seconds(
            addon.proration or "none", period_seconds, remaining_time
        )
        price_minor = calculate_prorated_charge(
            addon.get_price(request.currency), covered_seconds, period_seconds
        )
        terms = Terms(
            plan, addon.version, covered_seconds, addon.limits, addon.code, entitlement.id
        )
        return Price(price_minor, request.discount_minor, terms.to_dict())

    def grant_purchase(self, uow: UnitOfWork, order: Order) -> None:
        entitlement = get_order_entitlement(uow, order)
        addons = [*entitlement.addons, build_order_period(uow, order)]
        revise_entitlement(
            uow, entitlement, "changed", entitlement.periods, order.id, addons=addons
        )
