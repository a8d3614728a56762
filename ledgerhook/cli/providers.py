"""`ledgerhook providers` and `ledgerhook webhooks`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import Parameter

from ledgerhook.cli.remote import (
    JsonOption,
    LimitOption,
    TimestampOption,
    create_command_group,
    print_list,
    send_partial_update,
    send_request,
)

providers = create_command_group("providers", "Configure and check payment providers.")
webhooks = create_command_group("webhooks", "Find and replay providers' webhooks.")


def _parse_json_object(option: str, text: str | bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError as error:
        sys.exit(f"ledgerhook: {option} must hold a JSON object: {error}")


def _read_credentials(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        sys.exit(f"ledgerhook: --credentials must be a JSON file, or -: {error.strerror}")


@providers.command(name="put")
def put_provider(
    name: str,
    /,
    *,
    kind: str | None = None,
    credentials: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    settings: str | None = None,
    api_url: str | None = None,
    rate_limit_per_second: float | None = None,
    max_concurrency: int | None = None,
    clear: list[Literal["api-url", "settings", "rate-limit-per-second", "max-concurrency"]]
    | None = None,
    json: JsonOption = False,
) -> None:
    """Add a provider, or change one. Whatever is omitted keeps its value.

    Args:
        kind: Required for a new provider.
        credentials: A JSON file, or - for standard input, so that no secret is in your history.
        settings: A JSON object with the settings to change; null resets one.
        rate_limit_per_second: The maximum rate of calls, for all processes together.
        max_concurrency: The maximum number of calls in flight, for all processes together.
        clear: An option to reset to its default.
    """
    send_partial_update(
        "providers",
        name,
        as_json=json,
        cleared_fields=[option.replace("-", "_") for option in clear or ()],
        kind=kind,
        api_url=api_url,
        rate_limit_per_second=rate_limit_per_second,
        max_concurrency=max_concurrency,
        credentials=_parse_json_object("--credentials", _read_credentials(credentials))
        if credentials
        else None,
        settings=None if settings is None else _parse_json_object("--settings", settings),
    )


@providers.command(name="list")
def list_providers(*, limit: LimitOption = 100, json: JsonOption = False) -> None:
    """List providers."""
    print_list("providers", "name kind paused webhook_path updated_at", json, limit)


@providers.command(name="show")
def show_provider(name: str, /, *, json: JsonOption = False) -> None:
    """Show a provider and what it can do."""
    send_request("GET", "providers", name, as_json=json)


@providers.command(name="check")
def check_provider(name: str, /, *, json: JsonOption = False) -> None:
    """Test a provider's credentials with a call that moves no money. Exits with 1 if it fails."""
    if not send_request("POST", "providers", name, "check", as_json=json)["passed"]:
        sys.exit(1)


@webhooks.command(name="list")
def list_webhooks(
    *,
    provider: str | None = None,
    status: str | None = None,
    event: str | None = None,
    since: TimestampOption = None,
    limit: LimitOption = 20,
    json: JsonOption = False,
) -> None:
    """List webhooks, newest first.

    Args:
        status: pending, processed, ignored, unmatched or parked.
        event: The provider's id for the event.
    """
    filters = {"provider": provider, "status": status, "provider_event_id": event}
    columns = "id received_at provider type status reason"
    print_list("webhooks", columns, json, limit, created_from=since, **filters)


@webhooks.command(name="show")
def show_webhook(webhook_id: str, /, *, json: JsonOption = False) -> None:
    """Show a webhook's processing status."""
    send_request("GET", "webhooks", webhook_id, as_json=json)


@webhooks.command(name="replay")
def replay_webhook(webhook_id: str, /, *, json: JsonOption = False) -> None:
    """Process a webhook again. One that was already applied moves no money."""
    send_request("POST", "webhooks", webhook_id, "replay", as_json=json)
