"""Plan changes: at expiry, or immediately with a trade-in of the unused paid time."""

from typing import ClassVar

from msgspec.structs import replace

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import require_version_on_sale
from ledgerhook.processor.commerce.entitlements import changes
from ledgerhook.processor.commerce.entitlements.funding import PLAN_CHANGE_OPERATIONS
from ledgerhook.processor.commerce.entitlements.limits import list_unpaid_orders
from ledgerhook.processor.commerce.entitlements.operations import (
    SpanSale,
    build_order_period,
    get_order_entitlement,
)
from ledgerhook.processor.commerce.entitlements.rows import Entitlement
from ledgerhook.processor.commerce.entitlements.schedule import filter_unexpired_spans
from ledgerhook.processor.commerce.entitlements.selection import (
    require_period_capacity,
    select_entitlement,
)
from ledgerhook.processor.commerce.entitlements.trade_in import (
    calculate_trade_in,
    calculate_withheld_amounts,
    execute_trade_in,
    release_traded_in_orders,
    withhold_discount,
)
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.orders.operations import Price
from ledgerhook.processor.money_movement.records.orders import OperationName, Order


def _reject_pending_plan_change(uow: UnitOfWork, entitlement: Entitlement) -> None:
    for order in list_unpaid_orders(uow, entitlement.customer_id):
        if order.operation in PLAN_CHANGE_OPERATIONS and order.entitlement_id == entitlement.id:
            detail = f"Order {order.id} already changes this plan. Pay or cancel it first."
            raise ConflictError("plan_change_pending", detail, order_id=order.id)


def require_no_other_plan_change(uow: UnitOfWork, order: Order) -> None:
    if order.operation in PLAN_CHANGE_OPERATIONS:
        _reject_pending_plan_change(uow, get_order_entitlement(uow, order))


class Upgrade(SpanSale):
    name: ClassVar[OperationName] = "upgrade"
    accepted_fields = ("plan", "entitlement_id", "apply")

    def calculate_price(self, uow: UnitOfWork, request: OrderRequest) -> Price:
        entitlement = select_entitlement(uow, request.customer_id, request.entitlement_id)
        plan = require_version_on_sale(uow, "plan", request.plan)
        has_only_target_plan = {
            period.code for period in filter_unexpired_spans(entitlement.periods, uow.now)
        } <= {plan.code}
        if plan.code == entitlement.plan and (has_only_target_plan or request.apply != "now"):
            message = f"the subscription is already to {plan.code}; order an extension"
            raise build_field_error("plan", message, "plan_unchanged")
        price_minor = plan.get_price(request.currency)
        _reject_pending_plan_change(uow, entitlement)
        require_period_capacity(uow, entitlement, plan)
        terms = Terms.from_plan(plan, entitlement_id=entitlement.id)
        if request.apply == "now":
            trade_in = calculate_trade_in(
                uow, entitlement, request.currency, price_minor, terms.seconds, uow.now
            )
            if currency := trade_in.other_currency:
                message = f"the unused time was paid in {currency}; use that, or apply at expiry"
                raise build_field_error("currency", message, "currency_mismatch")
            max_discount_minor = max(0, price_minor - request.discount_minor)
            terms = replace(
                terms,
                replaces=calculate_withheld_amounts(uow, trade_in),
                carried_minor=min(trade_in.amounts.total(), max_discount_minor),
            )
        return Price(price_minor, request.discount_minor + terms.carried_minor, terms.to_dict())

    def grant_purchase(self, uow: UnitOfWork, order: Order) -> None:
        entitlement, period = get_order_entitlement(uow, order), build_order_period(uow, order)
        if Terms.from_order(order).replaces is None:
            changes.append_period(uow, entitlement, period, plan=period.code)
        else:
            periods = execute_trade_in(uow, entitlement, order, period)
            changes.revise_entitlement(
                uow, entitlement, "changed", periods, order.id, plan=period.code
            )

    def restore_reservations(self, uow: UnitOfWork, order: Order) -> None:
        withhold_discount(uow, order)

    def sync_purchase(self, uow: UnitOfWork, order: Order) -> None:
        if order.is_reversed:
            release_traded_in_orders(uow, get_order_entitlement(uow, order), order)
        super().sync_purchase(uow, order)


class Downgrade(Upgrade):
    name = "downgrade"
