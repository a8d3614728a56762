"""Classification of a received payment against its order. The first matching rule applies."""

from typing import Literal, NamedTuple

import msgspec

from ledgerhook.processor.money_movement.records.payments import Classification

Effect = Literal["nothing", "unapplied", "settle"]


class ClassificationInput(msgspec.Struct, frozen=True, gc=False):
    is_already_posted: bool
    has_same_currency: bool
    is_order_paid: bool
    received_minor: int
    external_minor: int
    has_sufficient_wallet_funds: bool
    can_be_fulfilled: bool
    is_within_window: bool


def classify_payment(inputs: ClassificationInput) -> Classification:
    if inputs.is_already_posted:
        return "duplicate"
    if not inputs.has_same_currency:
        return "mismatch"
    if inputs.is_order_paid:
        return "double_payment"
    if inputs.received_minor < inputs.external_minor:
        return "underpayment"
    if inputs.received_minor > inputs.external_minor:
        return "overpayment"
    if not inputs.has_sufficient_wallet_funds:
        return "wallet_unavailable"
    if not inputs.can_be_fulfilled:
        return "unfulfillable"
    if not inputs.is_within_window:
        return "late"
    return "paid"


class Effects(NamedTuple):
    ordinary_order: Effect
    topup: Effect
    """Settling a top-up credits the received amount, whatever it is."""


EFFECTS: dict[Classification, Effects] = {
    "duplicate": Effects("nothing", "nothing"),
    "mismatch": Effects("unapplied", "unapplied"),
    "double_payment": Effects("unapplied", "unapplied"),
    "underpayment": Effects("unapplied", "settle"),
    "overpayment": Effects("unapplied", "settle"),
    "wallet_unavailable": Effects("unapplied", "settle"),
    "unfulfillable": Effects("unapplied", "settle"),
    "late": Effects("settle", "settle"),
    "paid": Effects("settle", "settle"),
}
