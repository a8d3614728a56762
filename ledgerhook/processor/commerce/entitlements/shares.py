"""Pure functions that move an order's shares out of a list of spans, and back in."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from ledgerhook.processor.commerce.entitlements.schedule import Span


def split_spans(
    spans: list[Span], order_id: str, limit_minor: int | None, now: datetime
) -> tuple[list[Span], list[Span]]:
    """Remove up to `limit_minor` of the shares of `order_id` (all if `None`), last span first.

    Return the remaining spans, and the removed time as spans that start at `now`. A share's whole
    duration is taken from the unused time, so that the used time is charged to the other shares.
    """
    remaining_spans, removed_spans = [], []
    for span in reversed(spans):
        share = next((share for share in span.shares if share.order_id == order_id), None)
        if share is None or (limit_minor is not None and limit_minor <= 0):
            remaining_spans.append(span)
            continue
        shares = [other_share for other_share in span.shares if other_share is not share]
        if limit_minor is not None and limit_minor < share.amount_minor:
            seconds = share.seconds * limit_minor // share.amount_minor
            remaining_minor = share.amount_minor - limit_minor
            shares.append(
                replace(share, amount_minor=remaining_minor, seconds=share.seconds - seconds)
            )
            share = replace(share, amount_minor=limit_minor, seconds=seconds)
        unused_seconds = span.get_remaining_seconds(now)
        if share.seconds < unused_seconds:
            remaining_spans.append(span.replace_shares(shares))
        else:
            unused_minor = share.amount_minor * unused_seconds // share.seconds
            share = replace(share, amount_minor=unused_minor, seconds=unused_seconds)
        if share.seconds:
            removed_spans.append(span.replace_shares([share]).start_at(now))
        if limit_minor is not None:
            limit_minor -= share.amount_minor
    return remaining_spans[::-1], removed_spans[::-1]


def merge_spans(spans: list[Span], added_spans: Iterable[Span]) -> list[Span]:
    """Add each of `added_spans` to the span of the same order, or append it if there is none."""
    spans = list(spans)
    for added_span in added_spans:
        order_ids = [span.order_id for span in spans]
        if added_span.order_id is None or added_span.order_id not in order_ids:
            spans.append(added_span)
            continue
        index = order_ids.index(added_span.order_id)
        shares = {share.order_id: share for share in spans[index].shares}
        for share in added_span.shares:
            current_share = shares.get(share.order_id, replace(share, amount_minor=0, seconds=0))
            shares[share.order_id] = replace(
                share,
                amount_minor=current_share.amount_minor + share.amount_minor,
                seconds=current_share.seconds + share.seconds,
            )
        spans[index] = spans[index].replace_shares(shares.values())
    return spans
