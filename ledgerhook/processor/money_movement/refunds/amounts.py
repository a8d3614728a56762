"""How much of a payment or an order is refundable, and validation of a requested amount."""

from msgspec.structs import replace

from ledgerhook.processor.base.errors import ConflictError, InvalidRequestError
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment


def get_unclaimed_amount(payment: Payment) -> int:
    """Return `received_minor` less all refunded, reserved, disputed, credited or written-off money.

    The result is negative if the provider has reversed money that was already allocated.
    """
    outgoing_minor = payment.refunded_minor + payment.refunding_minor + payment.disputed_minor
    retained_minor = payment.credited_minor + payment.written_off_minor
    return payment.received_minor - outgoing_minor - retained_minor


def get_remaining_amount(payment: Payment) -> int:
    return max(0, get_unclaimed_amount(payment))


def get_order_refundable_amount(order: Order, payment: Payment | None) -> int:
    wallet_part_minor = order.wallet_minor - order.wallet_refunded_minor
    refundable_minor = wallet_part_minor + (get_remaining_amount(payment) if payment else 0)
    return max(0, refundable_minor - order.unrefundable_minor)


def get_payment_refundable_amount(order: Order, payment: Payment) -> int:
    if order.payment_id != payment.id:
        return get_remaining_amount(payment)
    return min(get_remaining_amount(payment), get_order_refundable_amount(order, payment))


def exclude_disputes(payment: Payment) -> Payment:
    return replace(payment, disputed_minor=0)


def validate_refund_amount(
    requested_minor: int | None, refundable_minor: int, disputed_minor: int
) -> int:
    """Return the validated `requested_minor`, or `refundable_minor` if it is `None`.

    `disputed_minor` is the additional amount that would be refundable without disputes.
    """
    extensions = {"refundable_minor": refundable_minor}
    if requested_minor is not None and requested_minor <= 0:
        detail = "amount_minor: must be more than zero. Omit it to refund the remaining amount."
        raise InvalidRequestError("refund_amount_not_positive", detail, **extensions)
    if refundable_minor == 0 and disputed_minor:
        detail = (
            f"The remaining {disputed_minor} is disputed. It is refundable if the dispute is won."
        )
        raise ConflictError("payment_disputed", detail, disputed_minor=disputed_minor, **extensions)
    if refundable_minor == 0:
        raise ConflictError("nothing_to_refund", "Nothing is left to refund.", **extensions)
    if requested_minor and requested_minor > refundable_minor:
        detail = f"Only {refundable_minor} can still be refunded, not {requested_minor}."
        raise ConflictError("refund_too_large", detail, **extensions)
    return requested_minor or refundable_minor
