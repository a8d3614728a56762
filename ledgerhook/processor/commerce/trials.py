"""Trials: one per customer across all plans."""

from datetime import datetime

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import require_version_on_sale
from ledgerhook.processor.commerce.entitlements.limits import (
    prefetch_subscription_slots,
    require_slot,
)
from ledgerhook.processor.commerce.entitlements.operations import Purchase
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.orders.operations import Price
from ledgerhook.processor.money_movement.records.orders import Order


class UsedTrial(CustomerRow, frozen=True, gc=False):
    table = "trials"
    key = "customer_id"

    customer_id: str
    order_id: str | None
    """`None` for a trial imported from another system."""
    created_at: datetime


class Trial(Purchase):
    """A free purchase, which settles in the transaction that creates it."""

    name = "trial"

    def calculate_price(self, uow: UnitOfWork, request: OrderRequest) -> Price:
        prefetch_subscription_slots(uow, request.customer_id)
        uow.prefetch_key(UsedTrial, request.customer_id)
        plan = require_version_on_sale(uow, "plan", request.plan)
        if plan.trial_days is None:
            raise ConflictError("trial_not_offered", f"{plan.code} has no trial.")
        if uow.get(UsedTrial, request.customer_id):
            raise ConflictError("trial_already_used", "The customer has already had a trial.")
        require_slot(uow, request.customer_id, plan, None)
        terms = Terms.from_plan(plan, plan.trial_days, entitlement_id=uow.generate_id("ent"))
        return Price(0, request.discount_minor, terms.to_dict())

    def grant_purchase(self, uow: UnitOfWork, order: Order) -> None:
        uow.add(UsedTrial(order.customer_id, order.id, uow.now))
        super().grant_purchase(uow, order)
