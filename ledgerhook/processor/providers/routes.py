"""Routes that configure providers. No response includes a credential."""

from datetime import datetime
from typing import Annotated, Any, Self

import msgspec
from pydantic import Field, JsonValue

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Name,
    Page,
    Url,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.partial_updates import Patch, merge_values
from ledgerhook.processor.infrastructure.api.request import (
    Request,
    build_field_error,
    translate_validation_errors,
)
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.providers.adapter import Capabilities
from ledgerhook.processor.providers.registry import (
    ADAPTER_CLASSES,
    Provider,
    ProviderCheck,
    get_adapter,
    get_provider_lock_name,
)


class ProviderRequest(Body):
    kind: Annotated[str, CaseInsensitive] = Field(json_schema_extra={"enum": [*ADAPTER_CLASSES]})
    credentials: dict[str, JsonValue] = Field({}, description="The fields depend on `kind`.")
    api_url: Url | None = None
    settings: dict[str, JsonValue] = Field({})
    rate_limit_per_second: Annotated[float, Field(ge=0.1, le=1_000_000, strict=True)] | None = (
        Field(
            None,
            description="For all processes together. The rate adapts to 429s with or without it.",
        )
    )
    max_concurrency: Annotated[int, Field(ge=1, le=1_000_000, strict=True)] | None = Field(
        None, description="The maximum number of calls in flight, for all processes together."
    )


class ProviderView(View):
    name: str
    kind: str
    api_url: str | None
    settings: dict[str, Any]
    paused: bool
    rate_limit_per_second: float | None
    max_concurrency: int | None
    webhook_path: str
    capabilities: Capabilities
    check_passed_at: datetime | None = Field(description="Null unless its last check passed.")
    updated_at: datetime

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Provider) -> Self:
        check = uow.get(ProviderCheck, row.name)
        return cls.from_row(
            row,
            webhook_path=f"/v1/webhooks/{row.name}",
            capabilities=get_adapter(uow, row.name).capabilities,
            check_passed_at=check.checked_at if check and not check.problem else None,
        )


@route("PUT", "/providers/{name}", "admin", name="put_provider")
async def put_provider(request: Request, name: Name, body: Patch[ProviderRequest]) -> ProviderView:
    """Add a provider, or change one. `credentials` and `settings` are merged key by key."""
    return await request.commit_command(
        lambda uow: ProviderView.build_view(uow, configure_provider(uow, name, body))
    )


def _merge_with_provider(
    uow: UnitOfWork, provider: Provider, patch: Patch[ProviderRequest]
) -> ProviderRequest:
    stored_credentials = msgspec.json.decode(
        uow.cipher.decrypt_value(provider.credentials, provider.name)
    )
    body = patch.merge_with_row(provider, credentials=stored_credentials)
    if body.kind in ADAPTER_CLASSES and body.kind != provider.kind:
        detail = f"{provider.name} has kind {provider.kind}, which is immutable. Use another name."
        raise ConflictError("provider_kind_fixed", detail)
    changes = patch.get_changes()
    # Otherwise an API key could read the stored credentials by having them sent to its own server.
    if body.api_url not in (None, provider.api_url) and (
        omitted_keys := stored_credentials.keys() - (changes.get("credentials") or {}).keys()
    ):
        message = f"must include {', '.join(sorted(omitted_keys))} when api_url changes"
        raise build_field_error("credentials", message)
    stored_objects = {"credentials": stored_credentials, "settings": provider.settings}
    return body.model_copy(
        update={
            field: merge_values(stored_values, changes[field])
            for field, stored_values in stored_objects.items()
            if changes.get(field) is not None
        }
    )


def configure_provider(uow: UnitOfWork, name: str, patch: Patch[ProviderRequest]) -> Provider:
    uow.acquire_lock(get_provider_lock_name(name))
    if existing_provider := uow.get(Provider, name):
        body = _merge_with_provider(uow, existing_provider, patch)
    else:
        body = patch.merge_with_values({})
    adapter_class = ADAPTER_CLASSES.get(body.kind)
    if adapter_class is None:
        raise build_field_error("kind", f"must be one of {', '.join(sorted(ADAPTER_CLASSES))}")
    if adapter_class.test_only and uow.settings.mode != "test":
        raise build_field_error(
            "kind", f"{adapter_class.provider_type} exists only where LEDGERHOOK_MODE is test"
        )
    if body.api_url and "@" in body.api_url:
        raise build_field_error(
            "api_url", "is returned by the API, so it must not contain credentials"
        )
    with translate_validation_errors("credentials"):
        credentials = adapter_class.credentials_model.model_validate(
            merge_values({}, body.credentials)
        )
    with translate_validation_errors("settings"):
        settings = adapter_class.settings_model.model_validate(
            merge_values({}, body.settings)
        ).model_dump(mode="json")
    encrypted_credentials = uow.cipher.encrypt_value(credentials.model_dump_json().encode(), name)
    is_paused = bool(existing_provider and existing_provider.paused)
    return uow.upsert_row(
        Provider(
            name,
            adapter_class.provider_type,
            encrypted_credentials,
            body.api_url,
            settings,
            uow.now,
            is_paused,
            body.rate_limit_per_second,
            body.max_concurrency,
        )
    )


@route("GET", "/providers", "read", name="list_providers")
async def list_providers(request: Request, query: PageQuery) -> Page[ProviderView]:
    """List providers."""
    return await list_page(request.db, Provider, query, ProviderView.build_view)


@route("GET", "/providers/{name}", "read", name="get_provider")
async def get_provider(request: Request, name: Name) -> ProviderView:
    """Show a provider."""
    return await request.read_view(ProviderView, Provider, name)
