"""The business identity of a payment, which is part of its id and survives a restore."""

from ledgerhook.processor.base.ids import build_identity
from ledgerhook.processor.money_movement.records.orders import Order


def build_purpose(
    customer_id: str, order_key: str, operation: str, entitlement_id: str | None
) -> str:
    """Return what an order pays for: the subscription that it renews, or the caller's key.

    A renewal's cycle and end date are left out, because either can differ after a restore.
    """
    return f"{entitlement_id}" if operation == "renewal" else f"{customer_id}\n{order_key}"


def build_payment_identity(purpose: str, *, off_session: bool) -> str:
    return build_identity("charge" if off_session else "checkout", purpose)


def get_payment_identity(order: Order, *, off_session: bool) -> str:
    purpose = build_purpose(
        order.customer_id, order.idempotency_key, order.operation, order.entitlement_id
    )
    return build_payment_identity(purpose, off_session=off_session)
