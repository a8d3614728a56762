"""Referrals: the program, and which customer referred which."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import Days
from ledgerhook.processor.infrastructure.api.fields import (
    Amount,
    Body,
    CaseInsensitive,
    Currency,
    CustomerId,
    Page,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.loaders import SumQuery, get_lock_name_for_customer_key
from ledgerhook.processor.infrastructure.db.rows import CustomerRow, Row, get_customer_lock_name
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import EventGroup
from ledgerhook.processor.money_movement.orders.customer_status import enable_settlement_hooks
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.sql import load_queries

ReferralStatus = Literal["waiting", "rewarded", "unrewarded", "revoked"]


class ReferralProgram(Row, frozen=True, gc=False):
    table = "referral_program"
    resource_name = "program"
    updatable_columns = frozenset(
        {"referrer_reward", "invitee_reward", "expires_in_days", "minimum_paid"}
    )

    id: int
    referrer_reward: dict[str, int]
    invitee_reward: dict[str, int]
    expires_in_days: int | None
    minimum_paid: dict[str, int] | None


class Referral(CustomerRow, frozen=True, gc=False):
    table = "referrals"
    key = "customer_id"
    updatable_columns = frozenset({"status", "order_id", "reward_id", "minimum_minor"})

    customer_id: str
    referrer_id: str
    created_at: datetime
    status: ReferralStatus = "waiting"
    order_id: str | None = None
    reward_id: str | None = None
    """The ledger transaction that credits the referrer and the invitee."""
    minimum_minor: int | None = None
    """The amount that must stay paid. None for a reward that 0.1.0 granted."""


class ReferralView(View):
    customer_id: str = Field(description="The invitee.")
    referrer_id: str
    status: ReferralStatus = Field(
        description="`unrewarded` if the program had no reward in the first order's currency."
    )
    order_id: str | None
    created_at: datetime


REFERRAL_EVENTS = EventGroup(ReferralView, "referral.rewarded", "referral.revoked")
_PROVIDER_PAYMENT_COUNT = SumQuery(
    load_queries("commerce")["has_provider_payment"],
    {Order: lambda order: (order.customer_id, 1) if order.payment_id else None},
    get_lock_name_for_customer_key,
)


def find_order_referral(uow: UnitOfWork, order: Order) -> Referral | None:
    """Return the referral of the customer of `order`, without a query for most orders."""
    return uow.get(Referral, order.customer_id) if order.watched else None


def prefetch_referrals(uow: UnitOfWork, orders: list[Order]) -> None:
    if customer_ids := [order.customer_id for order in orders if order.watched and order.is_open]:
        uow.prefetch_keys(Referral, customer_ids)
        uow.prefetch_key(ReferralProgram, 1)


def prefetch_referrers(uow: UnitOfWork, referrals: list[Referral]) -> None:
    pending_referrals = (referral for referral in referrals if referral.status == "waiting")
    uow.prefetch_locks(
        get_customer_lock_name(referral.referrer_id) for referral in pending_referrals
    )


def attribute_referral(uow: UnitOfWork, customer_id: str, referrer_id: str) -> Referral:
    if customer_id == referrer_id:
        raise build_field_error("referrer_id", "must differ from customer_id", "self_referral")
    uow.prefetch_key(_PROVIDER_PAYMENT_COUNT, customer_id)
    uow.prefetch_key(Referral, customer_id)
    enable_settlement_hooks(uow, customer_id)
    if existing_referral := uow.get(Referral, customer_id):
        if existing_referral.referrer_id != referrer_id:
            detail = "The customer already has a different referrer."
            raise ConflictError(
                "already_referred", detail, referrer_id=existing_referral.referrer_id
            )
        return existing_referral
    if uow.get_sum(_PROVIDER_PAYMENT_COUNT, customer_id):
        raise ConflictError("referral_too_late", "The customer has already paid for an order.")
    return uow.add(Referral(customer_id, referrer_id, uow.now))


class ProgramRequest(Body):
    referrer_reward: dict[Currency, Amount] = Field({}, description="Minor units by currency.")
    invitee_reward: dict[Currency, Amount] = Field({}, description="Minor units by currency.")
    expires_in_days: Days | None = None
    minimum_paid: dict[Currency, Amount] | None = Field(
        None,
        description="The least payment that earns the rewards, after refunds, in minor units by"
        " currency. By default, the sum of both rewards.",
    )


class ProgramView(View):
    referrer_reward: dict[str, int]
    invitee_reward: dict[str, int]
    expires_in_days: int | None
    minimum_paid: dict[str, int] | None


class ReferralRequest(Body):
    customer_id: CustomerId
    referrer_id: CustomerId


class ReferralQuery(PageQuery):
    customer_id: CustomerId | None = None
    referrer_id: CustomerId | None = None
    status: Annotated[ReferralStatus, CaseInsensitive] | None = None


@route("PUT", "/referral-program", "admin", name="put_referral_program")
async def put_referral_program(request: Request, body: Patch[ProgramRequest]) -> ProgramView:
    """Set the rewards for referrals."""

    def execute_command(uow: UnitOfWork) -> ProgramView:
        uow.acquire_lock("referral_program")
        program = uow.require_row(ReferralProgram, 1)
        return ProgramView.from_row(
            uow.update(program, **body.merge_with_row(program).model_dump())
        )

    return await request.commit_command(execute_command)


@route("GET", "/referral-program", "read", name="get_referral_program")
async def get_referral_program(request: Request) -> ProgramView:
    """Show the rewards for referrals."""
    return await request.read_view(ProgramView, ReferralProgram, 1)


@route("POST", "/referrals", "orders", name="create_referral", status=201)
async def create_referral(request: Request, body: ReferralRequest) -> ReferralView:
    """Record a customer's referrer. The first attribution wins."""
    return await request.commit_command(
        lambda uow: ReferralView.from_row(
            attribute_referral(uow, body.customer_id, body.referrer_id)
        )
    )


@route("GET", "/referrals", "read", name="list_referrals")
async def list_referrals(request: Request, query: ReferralQuery) -> Page[ReferralView]:
    """List referrals."""
    return await list_page(request.db, Referral, query, ReferralView.build_view)
