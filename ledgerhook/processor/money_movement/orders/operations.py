"""The behaviour that differs between order operations. A new operation needs no change here."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.base.hooks import Hook, Registry
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import PLATFORM, Account, get_wallet_account
from ledgerhook.processor.ledger.posting import TransactionType
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.records.orders import OperationName, Order

OPERATIONS: Registry[OperationName, Operation] = Registry()

order_reopening: Hook[[UnitOfWork, Order]] = Hook()
"""Called when an expired order is paid. A listener raises if its reservation is unavailable."""


@dataclass
class Price:
    subtotal_minor: int
    discount_minor: int
    terms: dict[str, Any] | None = None


class Operation:
    """The defaults describe a plain sale. Subclasses are listed in `wiring.py`."""

    name: ClassVar[OperationName]
    transaction_type: ClassVar[TransactionType] = "payment"
    credits_wallet: ClassVar[bool] = False
    """Whether the order only credits the wallet, so that any amount can settle it."""
    accepted_fields: ClassVar[tuple[str, ...]] = ("subtotal_minor",)
    """The purchase fields of `OrderRequest` that apply to this operation."""

    def calculate_price(self, uow: UnitOfWork, request: OrderRequest) -> Price:
        """Return the price and terms for `request`, or raise `RequestError`."""
        if request.subtotal_minor is None:
            raise build_field_error("subtotal_minor", f"is required for {self.name}")
        return Price(request.subtotal_minor, request.discount_minor)

    def get_beneficiary_account(self, order: Order) -> Account:
        return PLATFORM

    def can_grant(self, uow: UnitOfWork, order: Order) -> bool:
        """Return whether the purchase can still be granted when `order` is paid after expiry."""
        try:
            order_reopening(uow, order)
        except RequestError:
            return False
        return True

    def restore_reservations(self, uow: UnitOfWork, order: Order) -> None:
        """Restore the reservations that closing `order` released, because it was paid late."""

    def grant_purchase(self, uow: UnitOfWork, order: Order) -> None:
        """Grant the purchase, in the transaction that settles `order`."""

    def sync_purchase(self, uow: UnitOfWork, order: Order) -> None:
        """Revoke or restore the purchase, after `refunded_minor` or `lost_minor` has changed."""


class Goods(Operation):
    name = "goods"


class Topup(Operation):
    name = "topup"
    transaction_type = "topup"
    credits_wallet = True

    def calculate_price(self, uow: UnitOfWork, request: OrderRequest) -> Price:
        for field in ("discount_minor", "promo_code", "fund"):
            if getattr(request, field):
                raise build_field_error(field, "a top-up credits exactly what is paid")
        if request.subtotal_minor == 0:
            raise build_field_error("subtotal_minor", "a top-up must be more than zero")
        return super().calculate_price(uow, request)

    def get_beneficiary_account(self, order: Order) -> Account:
        return get_wallet_account(order.customer_id)
