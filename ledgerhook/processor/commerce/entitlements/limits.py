"""Limits on a customer's concurrent subscriptions. An unpaid order reserves a slot."""

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import CatalogVersion, Count
from ledgerhook.processor.commerce.entitlements.rows import ENTITLEMENTS_BY_CUSTOMER
from ledgerhook.processor.infrastructure.api.fields import Body, View
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.expiry import expire_order
from ledgerhook.processor.money_movement.records.orders import Order


class SubscriptionLimit(Row, frozen=True, gc=False):
    table = "subscription_limit"
    resource_name = "subscriptionlimit"
    updatable_columns = frozenset({"max_per_customer"})

    id: int
    max_per_customer: int | None


_UNPAID_ORDERS_BY_CUSTOMER = Index(
    Order,
    "customer_id",
    where="terms IS NOT NULL AND state IN ('draft', 'pending')",
    predicate=lambda order: order.terms is not None and order.is_open,
)


def prefetch_subscription_slots(uow: UnitOfWork, customer_id: str) -> None:
    uow.prefetch_key(SubscriptionLimit, 1)
    uow.prefetch_key(_UNPAID_ORDERS_BY_CUSTOMER, customer_id)
    uow.prefetch_key(ENTITLEMENTS_BY_CUSTOMER, customer_id)


def list_unpaid_orders(uow: UnitOfWork, customer_id: str) -> list[Order]:
    """Return the customer's open catalog orders, after expiring those that are overdue."""
    orders = uow.find_rows(_UNPAID_ORDERS_BY_CUSTOMER, customer_id)
    uow.map_items(lambda order: expire_order(uow, order.id), orders)
    return uow.find_rows(_UNPAID_ORDERS_BY_CUSTOMER, customer_id)


def require_slot(
    uow: UnitOfWork, customer_id: str, plan: CatalogVersion, entitlement_id: str | None
) -> None:
    """Raise `ConflictError` if `plan` has no free slot for `entitlement_id` (`None` if new)."""
    prefetch_subscription_slots(uow, customer_id)
    unpaid_orders = [
        order
        for order in list_unpaid_orders(uow, customer_id)
        if order.entitlement_id and not order.addon
    ]
    slots = {(order.entitlement_id, order.plan) for order in unpaid_orders}
    for entitlement in uow.find_rows(ENTITLEMENTS_BY_CUSTOMER, customer_id):
        slots |= {
            (entitlement.id, period.code)
            for period in entitlement.periods
            if period.ends_at > uow.now
        }
    overall_limit = uow.require_row(SubscriptionLimit, 1).max_per_customer
    for limit, occupied_slots, scope_text in (
        (overall_limit, {slot for slot, _ in slots}, ""),
        (
            plan.max_per_customer,
            {slot for slot, code in slots if code == plan.code},
            f" to {plan.code}",
        ),
    ):
        if (
            limit is not None
            and entitlement_id not in occupied_slots
            and len(occupied_slots) >= limit
        ):
            raise ConflictError(
                "subscription_limit_reached",
                f"The customer may have {limit} subscription(s){scope_text} at once, counting"
                " unpaid orders. Extend or change one, or cancel an unpaid order.",
                limit=limit,
                unpaid_order_ids=[order.id for order in unpaid_orders],
            )


class LimitRequest(Body):
    max_per_customer: Count | None = Field(description="Null is unlimited.")


class LimitView(View):
    max_per_customer: int | None


@route("PUT", "/subscription-limit", "admin", name="put_subscription_limit")
async def put_subscription_limit(request: Request, body: LimitRequest) -> LimitView:
    """Set the maximum number of concurrent subscriptions per customer. The default is 1."""
    limit = SubscriptionLimit(1, body.max_per_customer)
    return await request.commit_command(lambda uow: LimitView.from_row(uow.upsert_row(limit)))


@route("GET", "/subscription-limit", "read", name="get_subscription_limit")
async def get_subscription_limit(request: Request) -> LimitView:
    """Show the maximum number of concurrent subscriptions per customer."""
    return await request.read_view(LimitView, SubscriptionLimit, 1)
