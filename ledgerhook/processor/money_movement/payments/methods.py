"""Consent to recurring charges, and the payment methods that are saved under it."""

from datetime import datetime
from operator import attrgetter

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.providers.registry import ProviderCheck, get_adapter


class Consent(CustomerRow, frozen=True, gc=False):
    table = "consents"
    resource_name = "consent"

    id: str
    customer_id: str
    provider: str
    number: int
    granted: bool
    terms: str | None
    key_name: str
    created_at: datetime


class SavedMethod(CustomerRow, frozen=True, gc=False):
    table = "saved_methods"
    updatable_columns = frozenset({"consent_id", "payment_id", "token", "created_at"})
    encrypted_columns = ("token",)

    id: str
    customer_id: str
    provider: str
    consent_id: str
    payment_id: str
    """The payment that saved the method."""
    token: bytes
    created_at: datetime


CONSENTS_BY_CUSTOMER = Index(Consent, "customer_id")
METHODS_BY_CUSTOMER = Index(SavedMethod, "customer_id")
payment_method_saved: Hook[[UnitOfWork, SavedMethod]] = Hook()
consent_withdrawn: Hook[[UnitOfWork, Consent]] = Hook()


def _list_consents(uow: UnitOfWork, customer_id: str, provider: str) -> list[Consent]:
    consents = [
        consent
        for consent in uow.find_rows(CONSENTS_BY_CUSTOMER, customer_id)
        if consent.provider == provider
    ]
    return sorted(consents, key=attrgetter("number"))


def _list_saved_methods(
    uow: UnitOfWork, customer_id: str, provider: str | None
) -> list[SavedMethod]:
    methods = uow.find_rows(METHODS_BY_CUSTOMER, customer_id)
    return [method for method in methods if provider in (None, method.provider)]


def record_consent(
    uow: UnitOfWork,
    customer_id: str,
    provider: str,
    *,
    granted: bool,
    terms: str | None,
    key_name: str,
) -> Consent:
    """Append a `Consent`. If `granted` is false, also delete the saved method."""
    _require_saved_method_support(uow, provider)
    sequence_number = len(_list_consents(uow, customer_id, provider)) + 1
    consent_id = uow.generate_id("con")
    consent = uow.add(
        Consent(
            consent_id, customer_id, provider, sequence_number, granted, terms, key_name, uow.now
        )
    )
    if not granted:
        for method in _list_saved_methods(uow, customer_id, provider):
            uow.delete(method)
        consent_withdrawn(uow, consent)
    return consent


def _require_saved_method_support(uow: UnitOfWork, provider: str) -> None:
    if not get_adapter(uow, provider).capabilities.saved_methods:
        raise ConflictError(
            "saved_methods_not_supported", f"{provider} cannot save payment methods."
        )


def require_recurring_consent(uow: UnitOfWork, customer_id: str, provider: str) -> Consent:
    """Return the active consent, or raise if `provider` may not charge the customer off-session."""
    uow.prefetch_key(CONSENTS_BY_CUSTOMER, customer_id)
    uow.prefetch_key(ProviderCheck, provider)
    _require_saved_method_support(uow, provider)
    provider_check = uow.get(ProviderCheck, provider)
    if provider_check is None or not provider_check.saved_methods:
        detail = f"The provider has not passed `ledgerhook providers check {provider}`."
        raise ConflictError("provider_not_checked", detail)
    consents = _list_consents(uow, customer_id, provider)
    if not consents or not consents[-1].granted:
        detail = f"The customer has no active consent to recurring charges through {provider}."
        raise ConflictError("consent_required", detail)
    return consents[-1]


def require_chargeable_method(
    uow: UnitOfWork, customer_id: str, provider: str | None = None
) -> SavedMethod:
    """Return the customer's method at `provider`, or the latest one if `provider` is `None`."""
    methods = _list_saved_methods(uow, customer_id, provider)
    method = max(methods, key=attrgetter("payment_id"), default=None)
    if provider := method.provider if method else provider:
        require_recurring_consent(uow, customer_id, provider)
    if method is None:
        detail = "The customer has no saved method. Take a payment with `save_method` first."
        raise ConflictError("no_saved_method", detail)
    return method


def save_payment_method(uow: UnitOfWork, payment: Payment, token: str) -> None:
    """Save the method of `payment`, unless consent was withdrawn or a newer method is saved."""
    if payment.off_session:
        return
    try:
        consent = require_recurring_consent(uow, payment.customer_id, payment.provider)
    except ConflictError:
        return
    original_consent = uow.require_row(Consent, payment.consent_id)
    later_consents = _list_consents(uow, payment.customer_id, payment.provider)[
        original_consent.number :
    ]
    saved_methods = _list_saved_methods(uow, payment.customer_id, payment.provider)
    if not all(later_consent.granted for later_consent in later_consents) or (
        saved_methods and saved_methods[0].payment_id >= payment.id
    ):
        return
    method_id = saved_methods[0].id if saved_methods else uow.generate_id("mth")
    encrypted_token = uow.cipher.encrypt_value(token.encode(), method_id)
    owner_fields = payment.customer_id, payment.provider
    method = SavedMethod(method_id, *owner_fields, consent.id, payment.id, encrypted_token, uow.now)
    payment_method_saved(uow, uow.upsert_row(method))
