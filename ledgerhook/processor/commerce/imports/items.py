"""Importable items. Each is applied once, without an order, a fulfillment or a reward."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar

from msgspec.structs import replace

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import get_latest_version
from ledgerhook.processor.commerce.entitlements import changes
from ledgerhook.processor.commerce.entitlements.schedule import Span
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.commerce.trials import UsedTrial
from ledgerhook.processor.infrastructure.db.rows import CustomerRow, get_customer_lock_name
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import OPENING_BALANCE, get_wallet_account
from ledgerhook.processor.ledger.posting import Posting
from ledgerhook.processor.money_movement.wallets.wallet import grant_wallet_credit


class ImportedItem(CustomerRow, frozen=True, gc=False):
    table = "imported_items"

    id: str
    customer_id: str
    summary: str
    created_at: datetime


@dataclass(frozen=True, slots=True)
class Balance:
    item_type: ClassVar[str] = "balance"

    customer_id: str
    currency: str
    amount_minor: int
    promotional: bool

    @property
    def key(self) -> str:
        return f"balance:{self.currency}:{self.customer_id}"

    @property
    def summary(self) -> str:
        credit_type = "promotional credit" if self.promotional else "cash"
        return f"{format_amount(self.amount_minor, self.currency)} of {credit_type}"

    def apply_import(self, uow: UnitOfWork) -> None:
        posting = Posting(
            OPENING_BALANCE, get_wallet_account(self.customer_id), self.amount_minor, self.currency
        )
        reference = ("import", uow.generate_id("imp"))
        grant_wallet_credit(
            uow, "opening_balance", reference, [posting], promotional=self.promotional
        )


@dataclass(frozen=True, slots=True)
class Subscription:
    item_type: ClassVar[str] = "subscription"

    customer_id: str
    plan: str
    starts_at: datetime | None
    ends_at: datetime

    @property
    def key(self) -> str:
        return f"subscription:{self.plan}:{self.customer_id}"

    @property
    def summary(self) -> str:
        return f"{self.plan} until {self.ends_at.isoformat()}"

    def apply_import(self, uow: UnitOfWork) -> None:
        plan = get_latest_version(uow, "plan", self.plan)
        period_starts_at = self.ends_at - timedelta(days=plan.period_days)
        starts_at = self.starts_at or min(uow.now, period_starts_at)
        if starts_at > uow.now:
            raise ConflictError("starts_in_future", "starts_at is in the future.")
        period = replace(
            Span.from_terms(Terms.from_plan(plan), "import", starts_at), ends_at=self.ends_at
        )
        entitlement = changes.start_entitlement(
            uow,
            uow.generate_id("ent"),
            self.customer_id,
            period,
            "imported",
            emit_started_event=False,
        )
        if self.ends_at <= uow.now:
            changes.revise_entitlement(uow, entitlement, None, [])


@dataclass(frozen=True, slots=True)
class TrialUse:
    item_type: ClassVar[str] = "used trial"
    summary: ClassVar[str] = "trial used"

    customer_id: str

    @property
    def key(self) -> str:
        return f"trial:{self.customer_id}"

    def apply_import(self, uow: UnitOfWork) -> None:
        if not uow.get(UsedTrial, self.customer_id):
            uow.add(UsedTrial(self.customer_id, None, uow.now))


type Item = Balance | Subscription | TrialUse


def import_item(item: Item, uow: UnitOfWork) -> bool:
    """Apply `item` unless it was already imported. Return whether it was new."""
    uow.acquire_lock(get_customer_lock_name(item.customer_id))
    existing_item = uow.get(ImportedItem, item.key)
    if existing_item is None:
        item.apply_import(uow)
        uow.add(ImportedItem(item.key, item.customer_id, item.summary, uow.now))
    elif existing_item.summary != item.summary:
        detail = (
            f"The {item.item_type} was imported as {existing_item.summary}, not {item.summary}."
        )
        raise ConflictError("imported_differently", detail)
    return existing_item is None
