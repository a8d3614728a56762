"""Customer suspension: new orders and payouts are rejected; received payments still settle."""

from datetime import datetime

from ledgerhook.processor.infrastructure.api.fields import Body, CustomerId, Text, View
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import EventGroup, emit_event
from ledgerhook.processor.money_movement.orders.customer_status import (
    CustomerStatus,
    enable_settlement_hooks,
    reject_suspended_customer,
)
from ledgerhook.processor.money_movement.wallets.payouts import Payout


class SuspensionRequest(Body):
    suspended: bool
    reason: Text


class SuspensionView(View):
    customer_id: str
    suspended: bool
    suspended_at: datetime | None
    reason: str | None


CUSTOMER_EVENTS = EventGroup(SuspensionView, "customer.suspended", "customer.reinstated")


def reject_suspended_payout(uow: UnitOfWork, payout: Payout) -> None:
    reject_suspended_customer(uow, payout.customer_id)


@route("PUT", "/customers/{customer_id}/suspension", "operator", name="put_suspension")
async def put_suspension(
    request: Request, customer_id: CustomerId, body: SuspensionRequest
) -> SuspensionView:
    """Suspend a customer, or reinstate one."""

    def execute_command(uow: UnitOfWork) -> SuspensionView:
        customer_status = enable_settlement_hooks(uow, customer_id)
        if body.suspended == customer_status.suspended:
            return SuspensionView.from_row(customer_status)
        suspended_at = uow.now if body.suspended else None
        customer_status = uow.update(customer_status, suspended_at=suspended_at, reason=body.reason)
        emit_event(
            uow,
            "customer.suspended" if suspended_at else "customer.reinstated",
            customer_id,
            customer_status,
        )
        return SuspensionView.from_row(customer_status)

    return await request.commit_command(execute_command)


@route("GET", "/customers/{customer_id}/suspension", "read", name="get_suspension")
async def get_suspension(request: Request, customer_id: CustomerId) -> SuspensionView:
    """Show whether a customer is suspended."""
    return await request.db.read_snapshot(
        lambda uow: SuspensionView.from_row(
            uow.get(CustomerStatus, customer_id) or CustomerStatus(customer_id)
        )
    )
