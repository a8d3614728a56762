"""`ledgerhook endpoints`, `events`, `fulfillments` and `openapi`."""

from json import dumps
from typing import Annotated

from cyclopts import Parameter

from ledgerhook.cli.name_lists import parse_names
from ledgerhook.cli.remote import (
    JsonOption,
    LimitOption,
    TimestampOption,
    create_command_group,
    print_list,
    send_partial_update,
    send_request,
)
from ledgerhook.web.openapi import build_openapi_document
from ledgerhook.web.reference import render_reference_page

endpoints = create_command_group("endpoints", "Configure where events and fulfillments are sent.")
events = create_command_group("events", "List and redeliver events.")
fulfillments = create_command_group("fulfillments", "List and retry fulfillments.")


def print_openapi_document(*, html: bool = False) -> None:
    """Print the API's OpenAPI document, or with --html its reference page."""
    print(render_reference_page() if html else dumps(build_openapi_document(), indent=2))


@endpoints.command(name="put")
def put_endpoint(
    name: str,
    url: str | None = None,
    /,
    *,
    event_types: str | None = None,
    fulfills: Annotated[bool | None, Parameter(negative="--no-fulfills")] = None,
    disabled: Annotated[bool | None, Parameter(negative="--enabled")] = None,
    json: JsonOption = False,
) -> None:
    """Add an endpoint and show its secret, or change one. Whatever is omitted keeps its value.

    Args:
        url: Required for a new endpoint.
        event_types: Separated by commas, such as `order.paid,refund.*`. A new endpoint gets `*`.
    """
    send_partial_update(
        "endpoints",
        name,
        as_json=json,
        url=url,
        event_types=None if event_types is None else parse_names([event_types]),
        fulfills=fulfills,
        enabled=None if disabled is None else not disabled,
    )


@endpoints.command(name="list")
def list_endpoints(*, limit: LimitOption = 100, json: JsonOption = False) -> None:
    """List endpoints, with how many deliveries to each are pending or have failed."""
    print_list("endpoints", "name url event_types fulfills enabled pending failed", json, limit)


@endpoints.command(name="attempts")
def list_delivery_attempts(
    name: str, /, *, failed: bool = False, limit: LimitOption = 20, json: JsonOption = False
) -> None:
    """List an endpoint's delivery attempts, newest first."""
    columns = "created_at message_id type number http_status duration_ms error"
    print_list("delivery-attempts", columns, json, limit, endpoint=name, failed=failed or None)


@endpoints.command(name="redeliver")
def redeliver_to_endpoint(name: str, /, *, json: JsonOption = False) -> None:
    """Restart every delivery to an endpoint that has failed or is backing off."""
    send_request("POST", "endpoints", name, "redeliver", as_json=json)


@endpoints.command(name="rotate-secret")
def rotate_secret(name: str, /, *, overlap_seconds: int = 86400, json: JsonOption = False) -> None:
    """Rotate an endpoint's secret. Both secrets sign messages during the overlap."""
    send_request(
        "POST", "endpoints", name, "rotate-secret", as_json=json, overlap_seconds=overlap_seconds
    )


@endpoints.command(name="delete")
def delete_endpoint(name: str, /, *, json: JsonOption = False) -> None:
    """Remove an endpoint, and drop the events that it has not been sent."""
    send_request("DELETE", "endpoints", name, as_json=json)


@events.command(name="list")
def list_events(
    *,
    type: str | None = None,
    subject: str | None = None,
    since: TimestampOption = None,
    limit: LimitOption = 50,
    json: JsonOption = False,
) -> None:
    """List events, oldest first.

    Args:
        subject: The id of an order, payment, refund or case.
    """
    filters = {"type": type, "subject_id": subject, "created_from": since}
    print_list("events", "id timestamp type subject_id", json, limit, **filters)


@events.command(name="redeliver")
def redeliver_event(event_id: str, /, *, endpoint: str, json: JsonOption = False) -> None:
    """Send an event to an endpoint again."""
    send_request("POST", "events", event_id, "redeliver", as_json=json, endpoint=endpoint)


@fulfillments.command(name="list")
def list_fulfillments(
    *, status: str | None = None, limit: LimitOption = 20, json: JsonOption = False
) -> None:
    """List fulfillments, newest first.

    Args:
        status: pending, acknowledged, undeliverable, cancelled or failed.
    """
    columns = "id created_at status operation order.id order.customer_id"
    print_list("fulfillments", columns, json, limit, status=status)


@fulfillments.command(name="retry")
def retry_fulfillment(fulfillment_or_order_id: str, /, *, json: JsonOption = False) -> None:
    """Offer an unacknowledged fulfillment again now."""
    send_request("POST", "fulfillments", fulfillment_or_order_id, "retry", as_json=json)
