"""Routes that enable and disable automatic renewal."""

from typing import Any

from pydantic import Field, JsonValue

from ledgerhook.processor.commerce.catalog import CatalogVersion, get_latest_version
from ledgerhook.processor.commerce.entitlements.rows import Entitlement
from ledgerhook.processor.commerce.entitlements.selection import require_active_entitlement
from ledgerhook.processor.commerce.renewals.cycle import (
    disable_renewal,
    emit_renewal_event,
    end_cycle,
)
from ledgerhook.processor.commerce.renewals.rows import AutoRenewal, RenewalConsent, RenewalView
from ledgerhook.processor.infrastructure.api.fields import (
    Amount,
    Body,
    Currency,
    Name,
    Reference,
    Text,
)
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.payments.methods import require_recurring_consent
from ledgerhook.processor.money_movement.payments.receipts import (
    check_receipt,
    decrypt_receipt,
    encrypt_receipt,
)
from ledgerhook.processor.providers.registry import get_adapter


class RenewalRequest(Body):
    currency: Currency
    terms: Text = Field(description="The terms that the customer accepted. Stored permanently.")
    provider: Name | None = Field(
        None,
        description="The provider charged for what the wallet does not cover; null is wallet only.",
    )
    max_price_minor: Amount | None = Field(
        None, description="Unless one was chosen earlier, the plan's current price."
    )
    receipt: dict[str, JsonValue] | None = Field(
        None, repr=False, description="Fiscal receipt data for each charge of `provider`."
    )


def _get_stored_values(
    uow: UnitOfWork, renewal: AutoRenewal, plan: str, patch: Patch[RenewalRequest]
) -> dict[str, Any]:
    """Return the values that a new consent keeps. `terms` is never one of them."""
    values: dict[str, Any] = {"currency": renewal.currency, "provider": renewal.provider}
    changed_fields = {
        name for name, value in patch.get_changes().items() if values.get(name) != value
    }
    if renewal.max_price_chosen and "currency" not in changed_fields:
        values["max_price_minor"] = renewal.max_price_minor
    if (
        renewal.receipt
        and changed_fields.isdisjoint(("currency", "provider"))
        and uow.require_row(CatalogVersion, renewal.catalog_version_id).code == plan
    ):
        values["receipt"] = decrypt_receipt(uow, renewal)
    return values


def _enable_renewal(
    uow: UnitOfWork, entitlement_id: str, patch: Patch[RenewalRequest]
) -> AutoRenewal:
    entitlement = uow.require_row(Entitlement, entitlement_id)
    renewal = uow.get(AutoRenewal, entitlement_id)
    body = patch.merge_with_values(
        _get_stored_values(uow, renewal, entitlement.plan, patch) if renewal else {}
    )
    # A subscription that ended because its renewal failed can still be renewed.
    if not (renewal and (renewal.enabled or renewal.is_exhausted)):
        require_active_entitlement(uow, entitlement)
    customer_id, plan = entitlement.customer_id, get_latest_version(uow, "plan", entitlement.plan)
    price_minor = plan.get_price(body.currency)
    max_price_minor = price_minor if body.max_price_minor is None else body.max_price_minor
    if max_price_minor < price_minor:
        message = f"{max_price_minor} is below the plan's price of {price_minor}"
        raise build_field_error("max_price_minor", message)
    if body.provider:
        require_recurring_consent(uow, customer_id, body.provider)
        check_receipt(get_adapter(uow, body.provider), body.receipt, price_minor, body.currency)
    elif body.receipt:
        raise build_field_error("receipt", "requires provider")
    owner_ids = entitlement_id, customer_id
    consent_id = uow.generate_id("con")
    uow.add(
        RenewalConsent(consent_id, *owner_ids, body.currency, max_price_minor, body.terms, uow.now)
    )
    order_settings: dict[str, Any] = {
        "currency": body.currency,
        "provider": body.provider,
        "max_price_minor": max_price_minor,
        "catalog_version_id": plan.id,
    }
    other_settings: dict[str, Any] = {
        "max_price_chosen": body.max_price_minor is not None,
        "receipt": encrypt_receipt(uow, entitlement_id, body.receipt),
    }
    if renewal is None:
        renewal = uow.add(
            AutoRenewal(entitlement_id, customer_id, True, **order_settings, **other_settings)
        )
    elif renewal.enabled and all(
        getattr(renewal, name) == value for name, value in order_settings.items()
    ):
        return uow.update(renewal, retry_at=None, **other_settings)
    else:
        renewal = end_cycle(uow, renewal, enabled=True, **order_settings, **other_settings)
    emit_renewal_event(uow, "enabled", renewal)
    return renewal


@route("PUT", "/entitlements/{entitlement_id}/renewal", "orders", name="put_renewal")
async def put_renewal(
    request: Request, entitlement_id: Reference, body: Patch[RenewalRequest]
) -> RenewalView:
    """Record the customer's consent and enable renewal. A failed renewal becomes due now."""
    return await request.commit_command(
        lambda uow: RenewalView.from_row(_enable_renewal(uow, entitlement_id, body))
    )


@route("GET", "/entitlements/{entitlement_id}/renewal", "read", name="get_renewal")
async def get_renewal(request: Request, entitlement_id: Reference) -> RenewalView:
    """Show a subscription's renewal settings and state."""
    return await request.read_view(RenewalView, AutoRenewal, entitlement_id)


@route("POST", "/entitlements/{entitlement_id}/renewal/stop", "orders", name="stop_renewal")
async def stop_renewal(request: Request, entitlement_id: Reference) -> RenewalView:
    """Disable renewal. The subscription stays active until `ends_at`."""
    return await request.commit_command(
        lambda uow: RenewalView.from_row(
            disable_renewal(uow, uow.require_row(AutoRenewal, entitlement_id), "requested")
        )
    )
