"""Trade-in: the conversion of unused paid time into time on another plan, at equal value.

The value is never paid out. It is withheld from the refundable amount of the orders that paid it,
from the creation of the plan change and unless that closes unpaid.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import CatalogVersion
from ledgerhook.processor.commerce.entitlements.funding import (
    get_retained_amount,
    get_withheld_amounts,
    resolve_shares,
)
from ledgerhook.processor.commerce.entitlements.rows import Entitlement
from ledgerhook.processor.commerce.entitlements.schedule import (
    Share,
    Span,
    filter_unexpired_spans,
)
from ledgerhook.processor.commerce.proration import DAY_SECONDS, calculate_unused_amount
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.lifecycle import DEFAULT_WINDOW_SECONDS
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.records.orders import Order

_VALUATION_LIFETIME = timedelta(seconds=DEFAULT_WINDOW_SECONDS)
"""A plan change that is paid within this time is not shortened for the time used meanwhile."""
_MAX_CONVERTED_SECONDS = 365_000 * DAY_SECONDS
_VERSION_INDEX = Index(CatalogVersion, "kind", "code", "version", unique="one_row_per_version")

type Amounts = Counter[str | None]
"""Minor units by the id of the order that paid them; the key is `None` for imported time."""


@dataclass
class TradeIn:
    amounts: Amounts = field(default_factory=Counter)
    deferred_periods: list[Span] = field(default_factory=list)
    """The periods that are not converted, and follow the new period."""
    other_currency: str | None = None
    """The currency of a purchased period that cannot be converted into the requested one."""


def calculate_trade_in(
    uow: UnitOfWork,
    entitlement: Entitlement,
    currency: str,
    price_minor: int,
    period_seconds: int,
    valued_at: datetime,
) -> TradeIn:
    """Value the time after `valued_at` for a plan that costs `price_minor` per `period_seconds`."""
    periods = resolve_shares(uow, filter_unexpired_spans(entitlement.periods, valued_at))
    order_ids = {share.order_id for period in periods for share in period.shares} - {None}
    retained_amounts: Amounts = Counter(
        {order.id: get_retained_amount(order) for order in uow.get_rows(Order, order_ids)}
    )
    currencies = uow.map_items(lambda period: _get_currency(uow, period) or currency, periods)
    trade_in = TradeIn()
    for period, period_currency in zip(periods, currencies, strict=True):
        amounts = (
            _value_imported_period(uow, period, currency, valued_at)
            if period.source == "import"
            else _value_shares(period, retained_amounts, valued_at)
        )
        total_minor = trade_in.amounts.total() + amounts.total()
        is_convertible = total_minor * period_seconds <= price_minor * _MAX_CONVERTED_SECONDS
        if amounts and is_convertible and period_currency == currency:
            trade_in.amounts += amounts
        elif amounts or period.order_id is None:
            trade_in.deferred_periods.append(replace(period, is_deferred=True))
            if period.order_id and period_currency != currency:
                trade_in.other_currency = period_currency
    return trade_in


def _get_currency(uow: UnitOfWork, period: Span) -> str | None:
    order_id = period.order_id or next((share.order_id for share in period.shares), None)
    return uow.require_row(Order, order_id).currency if order_id else None


def _value_imported_period(
    uow: UnitOfWork, period: Span, currency: str, valued_at: datetime
) -> Amounts:
    """Return the unused value of `period` at the price that its plan had at the import."""
    (plan,) = uow.find_rows(_VERSION_INDEX, ("plan", period.code, period.version))
    price_minor, remaining_seconds = (
        plan.prices.get(currency, 0),
        period.get_remaining_seconds(valued_at),
    )
    amounts: Amounts = Counter()
    amounts[None] = price_minor * remaining_seconds // (plan.period_days * DAY_SECONDS)
    return +amounts


def _value_shares(period: Span, retained_amounts: Amounts, valued_at: datetime) -> Amounts:
    """Return the unused value of `period`, and deduct its shares from `retained_amounts`."""
    amounts: Amounts = Counter()
    for share in period.shares:
        paid_minor = share.amount_minor
        if share.order_id:
            paid_minor = min(paid_minor, retained_amounts[share.order_id])
            retained_amounts[share.order_id] -= paid_minor
        amounts[share.order_id] += calculate_unused_amount(
            paid_minor, period.get_remaining_time(valued_at), period.seconds
        )
    return +amounts


def calculate_withheld_amounts(uow: UnitOfWork, trade_in: TradeIn) -> dict[str, int]:
    """Return the part of `trade_in.amounts` that is not withheld yet, by order id."""
    return {
        order.id: max(0, trade_in.amounts[order.id] - order.unrefundable_minor)
        for order in uow.get_rows(Order, filter(None, trade_in.amounts))
    }


def execute_trade_in(
    uow: UnitOfWork, entitlement: Entitlement, order: Order, period: Span
) -> list[Span]:
    """Return the periods of `entitlement` after the plan change `order`, which buys `period`.

    The unused time is valued again, so `period` is longer or shorter by the difference between
    that value and the discount that `order` was given for it.
    """
    terms, price_minor = Terms.from_order(order), order.subtotal_minor
    valued_at = order.created_at if uow.now - order.created_at <= _VALUATION_LIFETIME else uow.now
    trade_in = calculate_trade_in(
        uow, entitlement, order.currency, price_minor, terms.seconds, valued_at
    )
    release_trade_in(uow, order)
    _adjust_withheld_amounts(uow, calculate_withheld_amounts(uow, trade_in), 1)

    def convert_to_seconds(amount_minor: int) -> int:
        return terms.seconds * amount_minor // price_minor if price_minor else terms.seconds

    shares, value_minor, seconds = [], 0, 0
    for order_id, amount_minor, share_value_minor in (
        *((order_id, amount, amount) for order_id, amount in trade_in.amounts.items()),
        # A promotion's discount belongs to the share of `order`, and is revoked with it.
        (order.id, order.paid_minor, price_minor - terms.carried_minor),
    ):
        value_minor += share_value_minor
        share_seconds = convert_to_seconds(value_minor) - seconds
        shares.append(Share(order_id, amount_minor, share_seconds, order_id != order.id))
        seconds += share_seconds
    return [period.replace_shares(shares), *trade_in.deferred_periods]


def _adjust_withheld_amounts(uow: UnitOfWork, amounts: dict[str, int], sign: int) -> None:
    for order in uow.get_rows(Order, amounts):
        withheld_minor = max(0, order.unrefundable_minor + sign * amounts[order.id])
        uow.update(order, unrefundable_minor=withheld_minor)


def withhold_discount(uow: UnitOfWork, order: Order) -> None:
    _adjust_withheld_amounts(uow, get_withheld_amounts(order), 1)


def reserve_trade_in(uow: UnitOfWork, order: Order, _request: OrderRequest) -> None:
    if order.terms:
        withhold_discount(uow, order)


def release_trade_in(uow: UnitOfWork, order: Order) -> None:
    if order.terms:
        _adjust_withheld_amounts(uow, get_withheld_amounts(order), -1)


def release_traded_in_orders(uow: UnitOfWork, entitlement: Entitlement, order: Order) -> None:
    """Make the orders that were traded in for the period of `order` refundable again."""
    periods = [period for period in entitlement.periods if period.order_id == order.id]
    order_ids = [
        share.order_id
        for period in resolve_shares(uow, periods)
        for share in period.shares
        if share.is_traded_in and share.order_id
    ]
    for traded_in_order in uow.get_rows(Order, set(order_ids)):
        uow.update(traded_in_order, unrefundable_minor=0)


def require_trade_in_discount(uow: UnitOfWork, order: Order) -> None:
    amounts = get_withheld_amounts(order)
    for replaced_order in uow.get_rows(Order, amounts):
        if get_retained_amount(replaced_order) < amounts[replaced_order.id]:
            raise ConflictError(
                "discount_gone", "The payment that the order traded in has been reversed."
            )
