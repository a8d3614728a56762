"""The adapter class of each provider type, and the providers configured in an installation."""

from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from ledgerhook.processor.base.settings import Mode
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.providers.adapter import Adapter
from ledgerhook.processor.providers.adapters.adyen import Adyen
from ledgerhook.processor.providers.adapters.cryptopay import CryptoPay
from ledgerhook.processor.providers.adapters.manual import Manual
from ledgerhook.processor.providers.adapters.sandbox import Sandbox
from ledgerhook.processor.providers.adapters.standard import Standard
from ledgerhook.processor.providers.adapters.stripe import Stripe
from ledgerhook.processor.providers.adapters.tbank import TBank
from ledgerhook.processor.providers.adapters.telegram_stars import TelegramStars
from ledgerhook.processor.providers.adapters.yookassa import YooKassa

ADAPTER_CLASSES: dict[str, type[Adapter]] = {
    adapter_class.provider_type: adapter_class
    for adapter_class in (
        Adyen,
        CryptoPay,
        Manual,
        Sandbox,
        Standard,
        Stripe,
        TBank,
        TelegramStars,
        YooKassa,
    )
}


def get_provider_lock_name(name: str) -> str:
    """Return the lock for updating a provider. Payments read without it, to avoid contention."""
    return "provider:" + name


class Provider(Row, frozen=True, gc=False):
    table = "providers"
    resource_name = "provider"
    key = "name"
    updatable_columns = frozenset(
        {
            "credentials",
            "api_url",
            "settings",
            "updated_at",
            "paused",
            "rate_limit_per_second",
            "max_concurrency",
        }
    )
    encrypted_columns = ("credentials",)

    name: str
    kind: str
    credentials: bytes
    api_url: str | None
    settings: dict[str, Any]
    updated_at: datetime
    paused: bool = False
    rate_limit_per_second: float | None = None
    max_concurrency: int | None = None


class ProviderCheck(Row, frozen=True, gc=False):
    table = "provider_checks"
    key = "provider"
    updatable_columns = frozenset({"checked_at", "problem", "saved_methods"})

    provider: str
    checked_at: datetime
    problem: str | None
    saved_methods: bool


def get_adapter(uow: UnitOfWork, name: str) -> Adapter:
    provider = uow.require_row(Provider, name)

    def load_adapter() -> Adapter:
        credentials = uow.cipher.decrypt_value(provider.credentials, name)
        settings = msgspec.json.encode(provider.settings)
        mode = uow.settings.mode
        return _create_adapter(provider.kind, name, mode, credentials, settings, provider.api_url)

    return uow.memoize_value((name, provider.credentials), load_adapter)


@lru_cache(maxsize=256)
def _create_adapter(
    provider_type: str,
    name: str,
    mode: Mode,
    credentials: bytes,
    settings: bytes,
    api_url: str | None,
) -> Adapter:
    adapter_class = ADAPTER_CLASSES[provider_type]
    return adapter_class(
        name,
        mode,
        adapter_class.credentials_model.model_validate_json(credentials),
        adapter_class.settings_model.model_validate_json(settings),
        api_url,
    )
