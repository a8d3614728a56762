"""Reference model of the expected state, derived from the workload. It imports no product code."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Order:
    id: str
    customer_id: str
    operation: str
    currency: str
    wallet_minor: int
    external_minor: int
    fund_share: tuple[str, int] | None = None
    is_late: bool = False
    is_cancelled: bool = False
    is_settled: bool = False
    paid_minor: int = 0
    refunded_minor: int = 0
    lost_minor: int = 0
    classifications: list[str] = field(default_factory=list)

    @property
    def state(self):
        if not self.is_settled:
            return "cancelled" if self.is_cancelled else "pending"
        if self.refunded_minor:
            return "refunded" if self.refunded_minor == self.paid_minor else "partially_refunded"
        return "paid"


@dataclass
class Payment:
    """A payment captured by a provider."""

    order: Order
    reference: str
    amount_minor: int
    currency: str
    is_applied: bool
    refunds: list[int] = field(default_factory=list)
    """The amount of each refund that the provider is expected to have paid."""


class Model:
    def __init__(self):
        self.orders = {}
        self.payments = {}
        self.balances = Counter()
        """By account type, owner and currency; positive on the account's normal side."""
        self.subscription_days = Counter()
        """Subscription duration in days, by customer id."""
        self.plans = {}
        """The plan of the last period, by the id of each customer who changed it."""
        self.charges = {}
        """The amounts of the expected off-session charges, by provider and saved method."""
        self.cancelled_refund_ids = set()
        """The refunds that the API reported as cancelled. None is in `Payment.refunds`."""
        self.refund_batch_ids = set()
        self.excluded_customer_ids = set()
        """Customers for whom a restore has several valid outcomes: an order or a case."""
        self._reserved_minor = Counter()

    def list_orders(self):
        return [
            order
            for order in self.orders.values()
            if order.customer_id not in self.excluded_customer_ids
        ]

    def get_available_minor(self, customer_id, currency):
        return (
            self.balances["customer_wallet", customer_id, currency]
            - self._reserved_minor[customer_id, currency]
        )

    def add_order(
        self,
        order_id,
        customer_id,
        operation,
        currency,
        total_minor,
        *,
        use_wallet,
        **order_options,
    ):
        wallet_minor = (
            min(total_minor, self.get_available_minor(customer_id, currency)) if use_wallet else 0
        )
        amounts_minor = wallet_minor, total_minor - wallet_minor
        order = Order(order_id, customer_id, operation, currency, *amounts_minor, **order_options)
        self.orders[order_id] = order
        self._reserved_minor[customer_id, currency] += wallet_minor
        if not order.external_minor:
            self._settle_order(order, 0)
        return order

    def cancel_order(self, order):
        order.is_cancelled = True
        self._reserved_minor[order.customer_id, order.currency] -= order.wallet_minor

    def receive_payment(self, order, provider, reference, amount_minor, currency):
        classification = self._classify_payment(order, amount_minor, currency)
        order.classifications.append(classification)
        is_credited_top_up = order.operation == "topup" and classification not in (
            "mismatch",
            "double_payment",
        )
        is_applied = classification in ("paid", "late") or is_credited_top_up
        if is_applied:
            self._settle_order(order, amount_minor)
        else:
            self.balances["unapplied", None, currency] += amount_minor
        self.payments[provider, reference] = Payment(
            order, reference, amount_minor, currency, is_applied
        )
        return self.payments[provider, reference]

    def _classify_payment(self, order, amount_minor, currency):
        if currency != order.currency:
            return "mismatch"
        if order.is_settled:
            return "double_payment"
        if amount_minor != order.external_minor:
            return "underpayment" if amount_minor < order.external_minor else "overpayment"
        if order.is_cancelled:
            is_wallet_insufficient = (
                self.get_available_minor(order.customer_id, currency) < order.wallet_minor
            )
            return "wallet_unavailable" if is_wallet_insufficient else "unfulfillable"
        return "late" if order.is_late else "paid"

    def _settle_order(self, order, received_minor):
        order.is_settled, order.paid_minor = True, order.wallet_minor + received_minor
        if order.operation == "topup":
            self.balances["customer_wallet", order.customer_id, order.currency] += received_minor
            return
        self._reserved_minor[order.customer_id, order.currency] -= order.wallet_minor
        self.balances["customer_wallet", order.customer_id, order.currency] -= order.wallet_minor
        self.balances["platform_clearing", None, order.currency] += order.paid_minor
        self._transfer_fund_share(order, 1)

    def _transfer_fund_share(self, order, sign):
        if order.fund_share:
            fund_name, share_minor = order.fund_share
            self.balances["fund", fund_name, order.currency] += sign * share_minor
            self.balances["platform_clearing", None, order.currency] -= sign * share_minor

    def apply_refund(self, expected_payment, amount_minor):
        expected_payment.refunds.append(amount_minor)
        self._apply_payment_reversal(expected_payment, amount_minor)
        if expected_payment.is_applied:
            expected_payment.order.refunded_minor += amount_minor

    def apply_lost_dispute(self, expected_payment):
        self._apply_payment_reversal(expected_payment, expected_payment.amount_minor)
        if expected_payment.is_applied:
            expected_payment.order.lost_minor += expected_payment.amount_minor

    def _apply_payment_reversal(self, expected_payment, amount_minor):
        """Reverse `amount_minor`. An order with a fund share is only ever reversed in full."""
        order, currency = expected_payment.order, expected_payment.currency
        if not expected_payment.is_applied:
            self.balances["unapplied", None, currency] -= amount_minor
        elif order.operation == "topup":
            covered_minor = min(amount_minor, self.get_available_minor(order.customer_id, currency))
            self.balances["customer_wallet", order.customer_id, currency] -= covered_minor
            self.balances["customer_debt", order.customer_id, currency] += (
                amount_minor - covered_minor
            )
        else:
            self.balances["platform_clearing", None, currency] -= amount_minor
            self._transfer_fund_share(order, -1)

    def refund_wallet_amount(self, order):
        order.refunded_minor += order.wallet_minor
        self.balances["platform_clearing", None, order.currency] -= order.wallet_minor
        self.balances["customer_wallet", order.customer_id, order.currency] += order.wallet_minor

    def resolve_case(self, expected_payment, action):
        amount_minor, currency = expected_payment.amount_minor, expected_payment.currency
        if action == "refund":
            self.apply_refund(expected_payment, amount_minor)
            return
        self.balances["unapplied", None, currency] -= amount_minor
        if action == "credit_wallet":
            self.balances["customer_wallet", expected_payment.order.customer_id, currency] += (
                amount_minor
            )
        else:
            self.balances["write_offs", None, currency] -= amount_minor

    def apply_withdrawal(self, customer_id, currency, amount_minor, decision):
        if decision != "reject":
            self.balances["customer_wallet", customer_id, currency] -= amount_minor
        if decision == "pay":
            self.balances["treasury", None, currency] -= amount_minor
        elif decision is None:
            self.balances["withdrawals_payable", None, currency] += amount_minor

    def apply_fund_expense(self, fund_name, currency, amount_minor):
        self.balances["fund", fund_name, currency] -= amount_minor
        self.balances["treasury", None, currency] -= amount_minor
