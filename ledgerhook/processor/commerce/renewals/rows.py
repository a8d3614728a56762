"""A subscription's automatic renewal state, and the customer's consent to it."""

from datetime import datetime

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.outbox.events import EventGroup


class AutoRenewal(CustomerRow, frozen=True, gc=False):
    table = "renewals"
    resource_name = "renewal"
    key = "entitlement_id"
    updatable_columns = frozenset(
        {
            "enabled",
            "currency",
            "provider",
            "max_price_minor",
            "cycle",
            "order_id",
            "payment_id",
            "failures",
            "retry_at",
            "cause",
            "catalog_version_id",
            "max_price_chosen",
            "receipt",
            "resumable_until",
        }
    )
    encrypted_columns = ("receipt",)

    entitlement_id: str
    customer_id: str
    enabled: bool
    currency: str
    provider: str | None
    max_price_minor: int
    cycle: int = 1
    order_id: str | None = None
    """This cycle's order, while it is unpaid."""
    payment_id: str | None = None
    """The in-flight charge, until the provider reports its result."""
    failures: int = 0
    retry_at: datetime | None = None
    cause: str | None = None
    catalog_version_id: str | None = None
    """The version of the plan when the customer last consented."""
    max_price_chosen: bool = False
    receipt: bytes | None = None
    resumable_until: datetime | None = None
    """After the last retry: the time until which saving a payment method resumes the renewal."""

    @property
    def is_exhausted(self) -> bool:
        return self.cause == "retries_exhausted"


class RenewalConsent(CustomerRow, frozen=True, gc=False):
    table = "renewal_consents"

    id: str
    entitlement_id: str
    customer_id: str
    currency: str
    max_price_minor: int
    terms: str
    created_at: datetime


RENEWALS_BY_CUSTOMER = Index(AutoRenewal, "customer_id")
CONSENTS_BY_RENEWAL = Index(RenewalConsent, "entitlement_id", parent=AutoRenewal)


class RenewalView(View):
    entitlement_id: str
    customer_id: str
    enabled: bool
    currency: str
    provider: str | None = Field(description="Null if only the wallet pays.")
    max_price_minor: int
    order_id: str | None
    payment_id: str | None = Field(description="The in-flight charge, if any.")
    failures: int = Field(description="Failed attempts in this cycle.")
    retry_at: datetime | None
    cause: str | None = Field(description="Why the last attempt failed, or renewing stopped.")


RENEWAL_EVENTS = EventGroup(
    RenewalView, "renewal.enabled", "renewal.succeeded", "renewal.failed", "renewal.stopped"
)
