"""`ledgerhook reconcile`. It uses the database directly: a long period would time out over HTTP."""

import sys
from datetime import datetime

from ledgerhook.processor.base.errors import NotFoundError
from ledgerhook.processor.infrastructure.access.audit import record_audit
from ledgerhook.processor.infrastructure.api.fields import Body, Name, Timestamp
from ledgerhook.processor.infrastructure.api.request import (
    build_field_error,
    translate_validation_errors,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.payments.backfill import backfill_events, list_adapters
from ledgerhook.processor.providers.adapter import Adapter, SupportsListing
from ledgerhook.processor.providers.calls import ProviderDeclinedError, UnknownOutcomeError
from ledgerhook.processor.startup import run_with_services


class _Options(Body):
    since: Timestamp
    provider: Name | None


def reconcile_providers(*, since: str, provider: str | None = None) -> None:
    """Backfill the provider events of a period that no webhook delivered. Idempotent.

    Args:
        since: A date, or a date and time; UTC by default.
        provider: Only this provider.
    """
    with translate_validation_errors():
        options = _Options.model_validate({"since": since.strip(), "provider": provider})

    async def backfill_providers(services: Services) -> bool:
        if options.since > services.db.clock():
            raise build_field_error("since", "is in the future")
        adapters = [
            adapter
            for adapter in await list_adapters(services.db)
            if options.provider in (None, adapter.name)
        ]
        if options.provider and not adapters:
            raise NotFoundError("provider", options.provider)
        if not adapters:
            print("No provider is configured.")
        results = [
            await _backfill_provider(services, adapter, options.since) for adapter in adapters
        ]
        return all(results)

    if not run_with_services(backfill_providers):
        sys.exit(1)


async def _backfill_provider(services: Services, adapter: Adapter, since: datetime) -> bool:
    if not isinstance(adapter, SupportsListing):
        print(f"{adapter.name}: skipped, as it cannot list a period.")
        return True
    target = f"/providers/{adapter.name}"
    await services.db.commit_command(lambda uow: record_audit(uow, None, "reconcile", target))
    try:
        counts = await backfill_events(services, adapter, since)
    except (ProviderDeclinedError, UnknownOutcomeError) as error:
        print(f"{adapter.name}: not finished ({error}). Run it again.", file=sys.stderr)
        return False
    print(f"{adapter.name}: {counts.listed_count} listed, {counts.new_count} new.")
    return True
