"""`ledgerhook refunds` and `ledgerhook cases`."""

from ledgerhook.cli.refund_batches import submit_batch_file
from ledgerhook.cli.remote import (
    IdempotencyKeyOption,
    JsonOption,
    LimitOption,
    TimestampOption,
    create_command_group,
    print_list,
    run_with_client,
    send_request,
)

refunds = create_command_group("refunds", "Create and find refunds.")
cases = create_command_group("cases", "Find and resolve operator cases.")
refunds.command(submit_batch_file, name="batch")


@refunds.command(name="create")
def create_refund(
    payment_or_order_id: str,
    /,
    *,
    reason: str,
    by_reference: bool = False,
    amount_minor: int | None = None,
    destination: str = "provider",
    metadata: dict[str, str] | None = None,
    idempotency_key: IdempotencyKeyOption = None,
    json: JsonOption = False,
) -> None:
    """Refund a payment, or an order with its wallet part.

    Args:
        by_reference: The argument is an order's `reference`.
        amount_minor: In minor units, such as cents. By default, the refundable amount.
        destination: provider or wallet.
        metadata: Your own values, each as --metadata.KEY VALUE.
    """
    if by_reference:
        reference = payment_or_order_id
        order = run_with_client(lambda client: client.get_order_by_reference(reference))
        payment_or_order_id = order.id
    collection = "orders" if payment_or_order_id.startswith("ord_") else "payments"
    fields = {
        "reason": reason,
        "amount_minor": amount_minor,
        "destination": destination,
        "metadata": metadata,
    }
    path = (collection, payment_or_order_id, "refunds")
    send_request("POST", *path, as_json=json, idempotency_key=idempotency_key, **fields)


@refunds.command(name="list")
def list_refunds(
    *,
    customer: str | None = None,
    order: str | None = None,
    status: str | None = None,
    since: TimestampOption = None,
    before: TimestampOption = None,
    limit: LimitOption = 20,
    json: JsonOption = False,
) -> None:
    """List refunds, newest first."""
    columns = "id created_at customer_id status amount_minor destination reason"
    filters = {"customer_id": customer, "order_id": order, "status": status}
    print_list(
        "refunds", columns, json, limit, created_from=since, created_before=before, **filters
    )


@refunds.command(name="show")
def show_refund(refund_id: str, /, *, json: JsonOption = False) -> None:
    """Show a refund."""
    send_request("GET", "refunds", refund_id, as_json=json)


@refunds.command(name="cancel")
def cancel_refund(refund_id: str, /, *, reason: str, json: JsonOption = False) -> None:
    """Cancel a refund that the provider has not executed."""
    send_request("POST", "refunds", refund_id, "cancel", as_json=json, reason=reason)


@refunds.command(name="retry")
def retry_refund(refund_id: str, /, *, reason: str, json: JsonOption = False) -> None:
    """Retry a failed refund, once, and show its replacement."""
    send_request("POST", "refunds", refund_id, "retry", as_json=json, reason=reason)


@refunds.command(name="confirm")
def confirm_refund(refund_id: str, /, *, reason: str, json: JsonOption = False) -> None:
    """Record that a manual or unresolved refund was paid."""
    send_request("POST", "refunds", refund_id, "confirm", as_json=json, reason=reason)


@refunds.command(name="fail")
def fail_refund(refund_id: str, /, *, reason: str, json: JsonOption = False) -> None:
    """Record that a manual or unresolved refund was not paid, which releases its amount."""
    send_request("POST", "refunds", refund_id, "fail", as_json=json, reason=reason)


@cases.command(name="list")
def list_cases(
    *,
    status: str = "open",
    type: str | None = None,
    customer: str | None = None,
    limit: LimitOption = 20,
    json: JsonOption = False,
) -> None:
    """List cases, newest first.

    Args:
        status: open, resolved or all.
    """
    columns = "id created_at type status customer_id amount_minor actions"
    status_filter = None if status.lower() == "all" else status
    print_list("cases", columns, json, limit, status=status_filter, type=type, customer_id=customer)


@cases.command(name="show")
def show_case(case_id: str, /, *, json: JsonOption = False) -> None:
    """Show a case with its evidence and the actions that apply."""
    send_request("GET", "cases", case_id, as_json=json)


@cases.command(name="resolve")
def resolve_case(
    case_id: str, action: str, /, *, note: str | None = None, json: JsonOption = False
) -> None:
    """Execute one of the actions that `cases show` lists."""
    action = action.replace("-", "_")
    send_request("POST", "cases", case_id, "resolve", as_json=json, action=action, note=note)
