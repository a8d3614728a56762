"""Single-use code redemption, with a rate limit on failed attempts."""

import math
from datetime import datetime, timedelta
from typing import Annotated

import msgspec
from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError, InvalidRequestError, RateLimitError
from ledgerhook.processor.commerce.catalog import get_latest_version
from ledgerhook.processor.commerce.codes.rows import (
    CODE_BY_HASH,
    AccessCode,
    close_code,
    hash_code,
    require_unclaimed_code,
)
from ledgerhook.processor.commerce.entitlements import changes
from ledgerhook.processor.commerce.entitlements.limits import require_slot
from ledgerhook.processor.commerce.entitlements.models import EntitlementView
from ledgerhook.processor.commerce.entitlements.reversals import sync_funded_time
from ledgerhook.processor.commerce.entitlements.rows import Entitlement
from ledgerhook.processor.commerce.entitlements.schedule import Share, Span
from ledgerhook.processor.commerce.entitlements.selection import (
    find_entitlement,
    require_period_capacity,
)
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.api.fields import Body, CustomerId, Reference
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.customer_status import reject_suspended_customer
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment

MAX_FAILED_REDEMPTIONS = 5
FAILED_REDEMPTION_WINDOW = timedelta(minutes=15)


class FailedRedemptions(CustomerRow, frozen=True, gc=False):
    table = "wrong_guesses"
    key = "customer_id"
    updatable_columns = frozenset({"count", "until"})

    customer_id: str
    count: int
    until: datetime


class RedemptionRequest(Body):
    code: Annotated[str, Field(min_length=1, max_length=100)] = Field(
        description="Letter case, spaces and dashes do not matter."
    )
    entitlement_id: Reference | None = Field(
        None, description="The subscription to add the period to, even if it is to another plan."
    )


def record_redemption_attempt(uow: UnitOfWork, customer_id: str, code_hash: bytes) -> None:
    """Enforce the rate limit, and count the attempt if `code_hash` is unknown.

    This must run as a separate command, because rejecting the code would roll back the count.
    """
    failures = uow.get(FailedRedemptions, customer_id)
    if failures is None or failures.until <= uow.now:
        failures = FailedRedemptions(customer_id, 0, uow.now + FAILED_REDEMPTION_WINDOW)
    if failures.count >= MAX_FAILED_REDEMPTIONS:
        retry_after_seconds = math.ceil((failures.until - uow.now).total_seconds())
        detail = f"Too many wrong codes. Try again in {retry_after_seconds} s."
        raise RateLimitError("too_many_guesses", detail, retry_after_seconds=retry_after_seconds)
    if not uow.find_rows(CODE_BY_HASH, code_hash):
        uow.upsert_row(FailedRedemptions(customer_id, failures.count + 1, failures.until))


def _reject_pending_reversal(uow: UnitOfWork, code: AccessCode) -> None:
    payment_id = code.order_id and uow.require_row(Order, code.order_id).payment_id
    payment = uow.require_row(Payment, payment_id) if payment_id else None
    if payment and (payment.refunding_minor or payment.disputed_minor > payment.lost_minor):
        raise ConflictError("code_on_hold", "The gift's payment is being refunded or is disputed.")


def redeem_access_code(
    uow: UnitOfWork, customer_id: str, code_hash: bytes, entitlement_id: str | None = None
) -> Entitlement:
    code = uow.find_row(CODE_BY_HASH, code_hash)
    if code is None:
        raise InvalidRequestError(
            "code_unknown", "There is no such code. Check it for typing mistakes."
        )
    require_unclaimed_code(uow, code)
    _reject_pending_reversal(uow, code)
    reject_suspended_customer(uow, customer_id)
    entitlement = find_entitlement(uow, customer_id, entitlement_id, code.plan)
    plan = get_latest_version(uow, "plan", code.plan)
    period = Span.from_terms(msgspec.convert(code.terms, Terms), "code", uow.now)
    gift_order = uow.require_row(Order, code.order_id) if code.order_id else None
    if gift_order:
        share = Share(gift_order.id, gift_order.paid_minor, period.seconds)
        period = period.replace_shares([share])
    close_code(uow, code, "redeemed", redeemed_by=customer_id, redeemed_at=uow.now)
    if entitlement:
        require_period_capacity(uow, entitlement, plan)
        entitlement = changes.append_period(uow, entitlement, period, f"code {code.id}")
    else:
        require_slot(uow, customer_id, plan, None)
        entitlement = changes.start_entitlement(
            uow, uow.generate_id("ent"), customer_id, period, f"code {code.id}"
        )
    if gift_order and gift_order.lost_minor:
        sync_funded_time(uow, gift_order, customer_id)
    return uow.require_row(Entitlement, entitlement.id)


@route(
    "POST",
    "/customers/{customer_id}/redemptions",
    "orders",
    name="redeem_code",
    status=201,
    requires_idempotency_key=True,
)
async def redeem_code(
    request: Request, customer_id: CustomerId, body: RedemptionRequest
) -> EntitlementView:
    """Redeem a gift or an access code: it extends the subscription to its plan, or starts one."""
    code_hash = hash_code(body.code)
    await request.db.commit_command(
        lambda uow: record_redemption_attempt(uow, customer_id, code_hash)
    )
    return await request.commit_command(
        lambda uow: EntitlementView.build_view(
            uow, redeem_access_code(uow, customer_id, code_hash, body.entitlement_id)
        )
    )
