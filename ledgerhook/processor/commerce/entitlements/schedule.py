"""Pure functions and value types for a subscription's periods and limits."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from ledgerhook.processor.commerce.catalog import Limits
from ledgerhook.processor.commerce.terms import Terms

SpanSource = Literal["order", "trial", "code", "operator", "import"]
EXPIRY_WARNING_PERIOD = timedelta(days=3)
_MAX_TIMESTAMP = datetime(9000, 1, 1, tzinfo=UTC)


class Share(msgspec.Struct, frozen=True, omit_defaults=True):
    """The part of a span that one order's payment funds."""

    order_id: str | None
    """`None` for the value of imported time."""
    amount_minor: int
    seconds: int
    is_traded_in: bool = False


class Span(msgspec.Struct, frozen=True, omit_defaults=True):
    """A period of a plan or of an add-on."""

    source: SpanSource
    order_id: str | None
    code: str
    version: int
    limits: Limits
    starts_at: datetime
    ends_at: datetime
    seconds: int
    """The full duration that was granted."""
    carried_minor: int = 0
    """The total of the traded-in shares."""
    shares: tuple[Share, ...] = ()
    """Empty for free time, and where `resolve_shares` can derive them from `order_id`."""
    is_deferred: bool = False
    """Whether an immediate plan change moved this period behind the new plan."""

    @classmethod
    def from_terms(
        cls, terms: Terms, source: SpanSource, now: datetime, order_id: str | None = None
    ) -> Self:
        return cls(
            source,
            order_id,
            terms.addon or terms.plan,
            terms.version,
            terms.limits,
            now,
            now + timedelta(seconds=terms.seconds),
            terms.seconds,
            terms.carried_minor,
        )

    def get_remaining_time(self, now: datetime) -> timedelta:
        return self.ends_at - max(self.starts_at, now)

    def get_remaining_seconds(self, now: datetime) -> int:
        return -(-self.get_remaining_time(now) // timedelta(seconds=1))

    def start_at(self, now: datetime) -> Self:
        return replace(self, starts_at=now, ends_at=_add_seconds(now, self.seconds))

    def replace_shares(self, shares: Iterable[Share]) -> Self:
        """Return this span with `shares`, and with `ends_at` moved by the change in duration."""
        shares = tuple(shares)
        seconds = sum(share.seconds for share in shares)
        return replace(
            self,
            shares=shares,
            seconds=seconds,
            ends_at=_add_seconds(self.ends_at, seconds - self.seconds),
            carried_minor=sum(share.amount_minor for share in shares if share.is_traded_in),
        )


def _add_seconds(timestamp: datetime, seconds: int) -> datetime:
    return timestamp + min(timedelta(seconds=seconds), _MAX_TIMESTAMP - timestamp)


def schedule_periods(periods: Iterable[Span], now: datetime) -> list[Span]:
    """Return the unexpired part of each of `periods`, scheduled contiguously from `now`.

    Adding, removing and reordering periods all use this, so no time is lost and there are no gaps.
    """
    scheduled_periods, cursor = [], now
    for period in periods:
        if period.ends_at > now:
            ends_at = cursor + min(period.get_remaining_time(now), _MAX_TIMESTAMP - cursor)
            is_shifted = ends_at != period.ends_at
            scheduled_periods.append(
                replace(period, starts_at=cursor, ends_at=ends_at) if is_shifted else period
            )
            cursor = ends_at
    return scheduled_periods


def filter_unexpired_spans(spans: Iterable[Span], now: datetime) -> list[Span]:
    return [span for span in spans if span.ends_at > now]


def get_expiry_warning_time(last_period: Span) -> datetime:
    """Return `ends_at` minus the lesser of `EXPIRY_WARNING_PERIOD` and half of `last_period`."""
    return last_period.ends_at - min(
        EXPIRY_WARNING_PERIOD, timedelta(seconds=last_period.seconds / 2)
    )


def combine_limits(periods: Sequence[Span], addons: Iterable[Span]) -> Limits:
    """Return the current period's limits plus those of `addons`. Any `None` means unlimited."""
    if not periods:
        return {}
    limits = dict(periods[0].limits)
    for addon in addons:
        for name, addon_limit in addon.limits.items():
            base_limit = limits.get(name, 0)
            limits[name] = (
                None if base_limit is None or addon_limit is None else base_limit + addon_limit
            )
    return limits
