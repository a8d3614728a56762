"""Top-up limits per currency. They reject orders; received money is always credited."""

from datetime import timedelta

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.fields import Body, Currency, PositiveAmount, View
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.orders.operations import Price
from ledgerhook.processor.money_movement.records.orders import Order

_DAILY_LIMIT_WINDOW = timedelta(hours=24)
# The extra hour allows for clock skew against the database; `_DAILY_LIMIT_WINDOW` is the cutoff.
_RECENT_TOPUPS = Index(
    Order,
    "customer_id",
    "currency",
    where="operation = 'topup' AND created_at > now() - interval '25 hours'",
    predicate=lambda order: order.operation == "topup",
)


class TopupLimits(Row, frozen=True, gc=False):
    table = "topup_limits"
    key = "currency"
    updatable_columns = frozenset({"minimum_minor", "maximum_minor", "daily_minor"})

    currency: str
    minimum_minor: int | None = None
    maximum_minor: int | None = None
    daily_minor: int | None = None


class TopupLimitsRequest(Body):
    minimum_minor: PositiveAmount | None = None
    maximum_minor: PositiveAmount | None = None
    daily_minor: PositiveAmount | None = Field(
        None, description="Per customer in any 24 hours, counting top-ups not yet paid."
    )


class TopupLimitsView(View):
    currency: str
    minimum_minor: int | None
    maximum_minor: int | None
    daily_minor: int | None


def enforce_topup_limits(uow: UnitOfWork, request: OrderRequest, price: Price) -> None:
    limits = uow.get(TopupLimits, request.currency) if request.operation == "topup" else None
    if limits is None:
        return
    if (minimum_minor := limits.minimum_minor) and price.subtotal_minor < minimum_minor:
        message = f"a top-up must be at least {minimum_minor}"
        raise build_field_error(
            "subtotal_minor", message, "topup_too_small", minimum_minor=minimum_minor
        )
    if (maximum_minor := limits.maximum_minor) and price.subtotal_minor > maximum_minor:
        message = f"a top-up must be at most {maximum_minor}"
        raise build_field_error(
            "subtotal_minor", message, "topup_too_large", maximum_minor=maximum_minor
        )
    if limits.daily_minor:
        used_minor = sum(
            topup.subtotal_minor if topup.is_open else topup.paid_minor
            for topup in uow.find_rows(_RECENT_TOPUPS, (request.customer_id, request.currency))
            if topup.created_at > uow.now - _DAILY_LIMIT_WINDOW
        )
        remaining_minor = max(0, limits.daily_minor - used_minor)
        if price.subtotal_minor > remaining_minor:
            detail = f"The customer may top up only {remaining_minor} more within 24 hours."
            raise ConflictError("topup_daily_limit", detail, remaining_minor=remaining_minor)


@route("PUT", "/topup-limits/{currency}", "admin", name="put_topup_limits")
async def put_topup_limits(
    request: Request, currency: Currency, body: Patch[TopupLimitsRequest]
) -> TopupLimitsView:
    """Set the limits on top-ups in a currency. Null removes a limit."""

    def execute_command(uow: UnitOfWork) -> TopupLimitsView:
        uow.acquire_lock(f"topup_limits:{currency}")
        limits = body.merge_with_row(uow.get(TopupLimits, currency))
        if limits.maximum_minor and (limits.minimum_minor or 0) > limits.maximum_minor:
            raise build_field_error(
                "minimum_minor", f"is more than maximum_minor ({limits.maximum_minor})"
            )
        return TopupLimitsView.from_row(
            uow.upsert_row(TopupLimits(currency, **limits.model_dump()))
        )

    return await request.commit_command(execute_command)


@route("GET", "/topup-limits/{currency}", "read", name="get_topup_limits")
async def get_topup_limits(request: Request, currency: Currency) -> TopupLimitsView:
    """Show the limits on top-ups in a currency."""
    limits = await request.db.read_snapshot(lambda uow: uow.get(TopupLimits, currency))
    return TopupLimitsView.from_row(limits or TopupLimits(currency))
