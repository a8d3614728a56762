"""The components of a wallet's balance. Any amount without a row here is non-expiring cash."""

from datetime import datetime

from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow


class Credit(CustomerRow, frozen=True, gc=False):
    """Credit that is promotional, expires, or both."""

    table = "wallet_credits"
    resource_name = "credit"
    updatable_columns = frozenset({"free_minor", "expires_at"})

    id: str
    customer_id: str
    currency: str
    promotional: bool
    expires_at: datetime | None
    free_minor: int
    """Neither spent, held nor written off."""

    @property
    def transaction_id(self) -> str:
        return self.id.partition(":")[0]

    def is_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now


def build_credit_id(transaction_id: str, customer_id: str) -> str:
    """Return the id of the credit that `transaction_id` granted to `customer_id`."""
    return f"{transaction_id}:{customer_id}"


class CreditDraw(CustomerRow, frozen=True, gc=False):
    """The amount drawn from one credit, so that restoring it preserves its type and expiry."""

    table = "wallet_draws"
    updatable_columns = frozenset({"amount_minor"})

    id: str
    customer_id: str
    taker_id: str
    credit_id: str
    amount_minor: int


class WalletHold(CustomerRow, frozen=True, gc=False):
    """A hold other than an unpaid order's wallet part. `id` is the id of the row that owns it."""

    table = "wallet_holds"

    id: str
    customer_id: str
    currency: str
    amount_minor: int


class CreditRevocation(CustomerRow, frozen=True, gc=False):
    """What revoking the credit `id` took from the customer."""

    table = "credit_revocations"
    updatable_columns = frozenset({"forfeited_minor", "debt_minor", "collected_minor"})

    id: str
    customer_id: str
    currency: str
    original_expires_at: datetime | None
    forfeited_minor: int
    """The unspent credit that was written off."""
    debt_minor: int = 0
    """The spent credit that the customer still owes."""
    collected_minor: int = 0
    """The spent credit that the customer repaid in cash."""


REVOCATION_DEBTS_BY_CUSTOMER = Index(
    CreditRevocation,
    "customer_id",
    where="debt_minor > 0",
    predicate=lambda revocation: revocation.debt_minor > 0,
)
DRAWS_BY_CREDIT = Index(CreditDraw, "customer_id", "credit_id")
DRAWS_BY_CONSUMER = Index(
    CreditDraw,
    "customer_id",
    "taker_id",
    where="amount_minor > 0",
    predicate=lambda draw: draw.amount_minor > 0,
)
