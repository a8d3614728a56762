"""Order-independent merge of a dispute's provider updates into one state."""

from msgspec.structs import replace

from ledgerhook.processor.money_movement.disputes.rows import CUMULATIVE_AMOUNT_FIELDS, Dispute
from ledgerhook.processor.providers.updates import DisputeStatus, DisputeUpdate

_STATUS_ORDER: list[DisputeStatus] = ["inquiry", "closed", "open", "won", "lost"]


def merge_dispute_update(dispute: Dispute, update: DisputeUpdate) -> Dispute:
    reported_amounts = {name: getattr(update, name) for name in CUMULATIVE_AMOUNT_FIELDS}
    # `won` and `lost` imply their amounts, for a provider that does not report them.
    if update.status == "lost" and not update.withdrawn_minor:
        reported_amounts["withdrawn_minor"] = update.amount_minor
    if update.status == "won" and not update.reinstated_minor:
        reported_amounts["reinstated_minor"] = update.withdrawn_minor or update.amount_minor
    reported_amounts["withdrawn_minor"] = max(
        reported_amounts["withdrawn_minor"], reported_amounts["reinstated_minor"]
    )

    furthest_status = max(dispute.furthest_status, update.status, key=_STATUS_ORDER.index)
    merged_amounts = {
        name: max(getattr(dispute, name), reported_amounts[name])
        for name in CUMULATIVE_AMOUNT_FIELDS
    }
    merged_dispute = replace(dispute, furthest_status=furthest_status, **merged_amounts)
    return replace(
        merged_dispute, status=_derive_status(merged_dispute), **_merge_fee(dispute, update)
    )


def _merge_fee(dispute: Dispute, update: DisputeUpdate) -> dict[str, object]:
    """Return the fee's columns: those of the later report if both are dated, else the maxima."""
    old_time, new_time = dispute.fee_reported_at, update.fee_reported_at
    if old_time and new_time and old_time != new_time:
        if new_time < old_time:
            return {}
        fee_minor, returned_minor = update.fee_minor, update.fee_returned_minor
    else:
        fee_minor = max(dispute.fee_minor, update.fee_minor)
        returned_minor = max(dispute.fee_returned_minor, update.fee_returned_minor)
    currency = dispute.fee_currency
    if not currency or 0 < fee_minor == update.fee_minor:
        currency = update.fee_currency or update.currency
    return {
        "fee_minor": fee_minor,
        "fee_returned_minor": returned_minor,
        "fee_currency": currency if fee_minor != returned_minor else None,
        "fee_reported_at": new_time or old_time,
    }


def _derive_status(dispute: Dispute) -> DisputeStatus:
    """Return the status. A decision can be overturned, so `taken_minor` determines the result."""
    if dispute.furthest_status == "lost":
        return "lost" if dispute.taken_minor else "won"
    return "open" if dispute.taken_minor else dispute.furthest_status
