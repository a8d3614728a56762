"""`ledgerhook orders` and `ledgerhook payments`."""

from ledgerhook.cli.remote import (
    IdempotencyKeyOption,
    JsonOption,
    LimitOption,
    TimestampOption,
    create_command_group,
    print_list,
    send_request,
)

orders = create_command_group("orders", "Find, create, pay and cancel orders.")
payments = create_command_group("payments", "Find payments, and approve or reject manual ones.")


@orders.command(name="list")
def list_orders(
    *,
    reference: str | None = None,
    customer: str | None = None,
    state: str | None = None,
    since: TimestampOption = None,
    before: TimestampOption = None,
    limit: LimitOption = 20,
    json: JsonOption = False,
) -> None:
    """List orders, newest first."""
    columns = "id created_at customer_id operation state subtotal_minor paid_minor refunded_minor"
    filters = {"reference": reference, "customer_id": customer, "state": state}
    print_list("orders", columns, json, limit, created_from=since, created_before=before, **filters)


@orders.command(name="show")
def show_order(order_id: str, /, *, json: JsonOption = False) -> None:
    """Show an order with its payments and fulfillment."""
    send_request("GET", "orders", order_id, as_json=json)


@orders.command(name="create")
def create_order(
    *,
    customer: str,
    currency: str,
    subtotal_minor: int | None = None,
    operation: str = "goods",
    plan: str | None = None,
    promo_code: str | None = None,
    reference: str | None = None,
    idempotency_key: IdempotencyKeyOption = None,
    json: JsonOption = False,
) -> None:
    """Create an order.

    Args:
        reference: Your own unique id for the order.
    """
    order = {
        "customer_id": customer,
        "currency": currency,
        "operation": operation,
        "reference": reference,
    }
    price = {"subtotal_minor": subtotal_minor, "plan": plan, "promo_code": promo_code}
    send_request("POST", "orders", as_json=json, idempotency_key=idempotency_key, **order, **price)


@orders.command(name="pay")
def pay_order(
    order_id: str,
    /,
    *,
    provider: str,
    idempotency_key: IdempotencyKeyOption = None,
    json: JsonOption = False,
) -> None:
    """Start a payment for an order, and show where the customer pays."""
    path = ("orders", order_id, "payments")
    send_request("POST", *path, as_json=json, provider=provider, idempotency_key=idempotency_key)


@orders.command(name="cancel")
def cancel_order(order_id: str, /, *, json: JsonOption = False) -> None:
    """Cancel an unpaid order."""
    send_request("POST", "orders", order_id, "cancel", as_json=json)


@payments.command(name="list")
def list_payments(
    *,
    customer: str | None = None,
    provider: str | None = None,
    reference: str | None = None,
    status: str | None = None,
    since: TimestampOption = None,
    before: TimestampOption = None,
    limit: LimitOption = 20,
    json: JsonOption = False,
) -> None:
    """List payments, newest first.

    Args:
        reference: The provider's id for the payment.
    """
    columns = "id created_at customer_id provider status classification amount_minor received_minor"
    filters = {"customer_id": customer, "provider": provider, "provider_reference": reference}
    date_filters = {"created_from": since, "created_before": before}
    print_list("payments", columns, json, limit, status=status, **filters, **date_filters)


@payments.command(name="show")
def show_payment(payment_id: str, /, *, json: JsonOption = False) -> None:
    """Show a payment with its history."""
    send_request("GET", "payments", payment_id, as_json=json)


@payments.command(name="approve")
def approve_payment(
    payment_id: str, /, *, amount_minor: int, reason: str | None = None, json: JsonOption = False
) -> None:
    """Confirm the amount received for a manual payment."""
    path = ("payments", payment_id, "approve")
    send_request("POST", *path, as_json=json, amount_minor=amount_minor, reason=reason)


@payments.command(name="reject")
def reject_payment(payment_id: str, /, *, reason: str, json: JsonOption = False) -> None:
    """Record that a manual payment did not arrive."""
    send_request("POST", "payments", payment_id, "reject", as_json=json, reason=reason)
