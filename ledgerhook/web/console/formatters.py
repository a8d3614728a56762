"""Value formatting and URL construction for the templates."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

_DURATION_UNITS = (("d", 86400), ("h", 3600), ("min", 60))
_PAGE_BY_ID_PREFIX = {
    "pay": "payments",
    "ord": "orders",
    "case": "cases",
    "whk": "webhooks",
    "txn": "transactions",
}
_LABEL_OVERRIDES = {"topup": "Top-up", "addon": "Add-on"}
_STATUSES_BY_STYLE = {
    "good": "paid succeeded fulfilled processed acknowledged active resolved won delivered running",
    "bad": "failed parked lost unknown undeliverable",
    "warn": "open requested unmatched paused inquiry mismatch double_payment underpayment"
    " overpayment wallet_unavailable unfulfillable refund_failed dispute_open dispute_lost",
    "info": "pending authorized late refunded partially_refunded refund_requested refund_pending"
    " refund_succeeded",
}
_STYLE_BY_STATUS = {
    status: style for style, statuses in _STATUSES_BY_STYLE.items() for status in statuses.split()
}


def format_label(name: str) -> str:
    return _LABEL_OVERRIDES.get(name) or name.replace("_", " ").capitalize()


def get_status_style(status: str) -> str:
    return _STYLE_BY_STATUS.get(status, "plain")


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in _DURATION_UNITS:
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def format_relative_time(timestamp: datetime, now: datetime) -> str:
    seconds = (now - timestamp).total_seconds()
    if abs(seconds) < 2:
        return "just now"
    return f"{format_duration(seconds)} ago" if seconds > 0 else f"in {format_duration(-seconds)}"


def abbreviate_id(identifier: str) -> str:
    """Abbreviate `identifier` to its prefix and random suffix, which distinguishes adjacent ids."""
    prefix, _, suffix = identifier.partition("_")
    return f"{prefix}_…{suffix[-8:]}" if len(suffix) > 12 else identifier


def build_url(page: str, **query: Any) -> str:
    """Return the URL of `page`. Pass a customer id in `query`: it can be any text, even `..`."""
    query_string = urlencode({name: value for name, value in query.items() if value})
    return f"/console/{page}{'?' if query_string else ''}{query_string}"


def build_resource_url(identifier: str) -> str:
    page = _PAGE_BY_ID_PREFIX.get(identifier.partition("_")[0])
    return build_url(f"{page}/{identifier}") if page else build_url("search", q=identifier)
