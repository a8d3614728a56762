"""Order operations that start a subscription or append a period to one."""

from typing import ClassVar

from ledgerhook.processor.commerce.catalog import get_latest_version, require_version_on_sale
from ledgerhook.processor.commerce.entitlements import changes
from ledgerhook.processor.commerce.entitlements.limits import (
    prefetch_subscription_slots,
    require_slot,
)
from ledgerhook.processor.commerce.entitlements.reversals import sync_funded_time
from ledgerhook.processor.commerce.entitlements.rows import Entitlement
from ledgerhook.processor.commerce.entitlements.schedule import (
    Span,
    SpanSource,
)
from ledgerhook.processor.commerce.entitlements.selection import (
    find_entitlement,
    require_period_capacity,
    select_entitlement,
)
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.orders.operations import Operation, Price
from ledgerhook.processor.money_movement.records.orders import OperationName, Order


def get_order_entitlement(uow: UnitOfWork, order: Order) -> Entitlement:
    return uow.require_row(Entitlement, order.entitlement_id)


def build_order_period(uow: UnitOfWork, order: Order) -> Span:
    source: SpanSource = "trial" if order.operation == "trial" else "order"
    return Span.from_terms(Terms.from_order(order), source, uow.now, order.id)


def require_subscription_slot(uow: UnitOfWork, order: Order) -> None:
    if order.plan and order.entitlement_id and not order.addon:
        plan = get_latest_version(uow, "plan", order.plan)
        require_slot(uow, order.customer_id, plan, order.entitlement_id)


class SpanSale(Operation):
    """An operation that grants a period or an add-on."""

    def sync_purchase(self, uow: UnitOfWork, order: Order) -> None:
        sync_funded_time(uow, order, order.customer_id)


class Purchase(SpanSale):
    name: ClassVar[OperationName] = "purchase"
    accepted_fields = ("plan",)

    def calculate_price(self, uow: UnitOfWork, request: OrderRequest) -> Price:
        prefetch_subscription_slots(uow, request.customer_id)
        plan = require_version_on_sale(uow, "plan", request.plan)
        price_minor = plan.get_price(request.currency)
        require_slot(uow, request.customer_id, plan, None)
        terms = Terms.from_plan(plan, entitlement_id=uow.generate_id("ent"))
        return Price(price_minor, request.discount_minor, terms.to_dict())

    def grant_purchase(self, uow: UnitOfWork, order: Order) -> None:
        assert order.entitlement_id
        changes.start_entitlement(
            uow, order.entitlement_id, order.customer_id, build_order_period(uow, order)
        )


class Extension(SpanSale):
    name: ClassVar[OperationName] = "extension"
    accepted_fields = ("plan", "entitlement_id")

    def calculate_price(self, uow: UnitOfWork, request: OrderRequest) -> Price:
        lookup_ids = request.customer_id, request.entitlement_id
        entitlement = find_entitlement(uow, *lookup_ids, request.plan) or select_entitlement(
            uow, *lookup_ids
        )
        plan = get_latest_version(uow, "plan", request.plan or entitlement.plan)
        if plan.code != entitlement.plan:
            message = f"the subscription is to {entitlement.plan}; order an upgrade or a downgrade"
            raise build_field_error("plan", message, "plan_mismatch")
        price_minor = plan.get_price(request.currency)
        require_period_capacity(uow, entitlement, plan)
        terms = Terms.from_plan(plan, entitlement_id=entitlement.id)
        return Price(price_minor, request.discount_minor, terms.to_dict())

    def grant_purchase(self, uow: UnitOfWork, order: Order) -> None:
        changes.append_period(
            uow, get_order_entitlement(uow, order), build_order_period(uow, order)
        )


class Renewal(Extension):
    name = "renewal"
