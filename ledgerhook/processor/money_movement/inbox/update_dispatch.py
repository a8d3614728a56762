"""Dispatch of provider updates from webhooks, polls, API responses and operator decisions."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

import msgspec

from ledgerhook.processor.base.hooks import Registry
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.payments import (
    PAYMENT_BY_REFERENCE,
    Payment,
    get_payment_signal_name,
)
from ledgerhook.processor.providers.updates import PaymentUpdate, ProviderUpdate


class UpdateOrigin(msgspec.Struct, frozen=True, gc=False):
    """The source of a provider update, and the time of its receipt."""

    provider: str
    event_id: str
    received_at: datetime


class UnmatchedUpdateError(Exception):
    """The update refers to a payment that is not yet registered, or has not yet succeeded."""

    def __init__(self, provider: str, provider_reference: str) -> None:
        super().__init__()
        self.signal = get_payment_signal_name(provider, provider_reference)


UPDATE_HANDLERS: Registry[type[ProviderUpdate], Callable[[Any, UnitOfWork, UpdateOrigin], None]] = (
    Registry()
)


def apply_provider_update(update: ProviderUpdate, uow: UnitOfWork, origin: UpdateOrigin) -> None:
    """Apply `update`. Duplicates and the order of arrival do not affect the final balances."""
    UPDATE_HANDLERS[type(update)](update, uow, origin)


def record_payment_status(
    uow: UnitOfWork, payment: Payment, status: Literal["failed", "cancelled"]
) -> None:
    """Record `status` as the result of our own provider call. Money received later is posted."""
    origin = UpdateOrigin(payment.provider, payment.id, uow.now)
    apply_provider_update(PaymentUpdate(status, payment_id=payment.id), uow, origin)


def require_succeeded_payment(uow: UnitOfWork, provider: str, provider_reference: str) -> Payment:
    payment = uow.find_row(PAYMENT_BY_REFERENCE, (provider_reference, provider))
    if payment is None or payment.status != "succeeded":
        raise UnmatchedUpdateError(provider, provider_reference)
    return payment
