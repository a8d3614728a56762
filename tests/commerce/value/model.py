"""Bounds on what customers may hold, from what they paid. It imports nothing from the product.

Time is valued at its list price. The model does not predict which period a payment funds.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

PLANS = {
    "mini": (600, 30),
    "basic": (3000, 30),
    "plus": (4500, 30),
    "pro": (6000, 30),
    "year": (18000, 365),
    "max": (40000, 30),
}
ADDONS = {"seats": (900, 30)}
"""The price in minor units and the period in days, by code, in order of price."""
PROMOTION_PERCENT = 20
REWARD_MINOR = 700


def calculate_list_value(code, duration):
    price_minor, period_days = (PLANS | ADDONS)[code]
    return price_minor * (duration / timedelta(days=period_days))


def calculate_unused_value(spans, now):
    """Return the list value after `now` of `spans`, which are periods or add-ons of the API."""
    value_minor = 0
    for span in spans:
        starts_at, ends_at = (datetime.fromisoformat(span[key]) for key in ("starts_at", "ends_at"))
        duration = max(timedelta(), ends_at - max(now, starts_at))
        value_minor += calculate_list_value(span["code"], duration)
    return value_minor


@dataclass(eq=False)
class Order:
    id: str
    customer_id: str
    operation: str
    plan: str | None
    wallet_minor: int
    external_minor: int
    has_promotion: bool
    is_immediate_change: bool
    payment: object = None
    """The record of the provider fake."""
    pending_webhook: object = None
    is_paid: bool = False
    wallet_refunded_minor: int = 0
    credited_minor: int = 0
    """The part of `external_minor` that was refunded to the wallet."""
    used_at_payment_minor: float = 0
    """`Model.used_minor` when the order was paid."""
    irrevocable_minor: float = 0
    """The most of this order's value that can have been used before its latest reversal."""
    previous_retained_minor: int = 0

    @property
    def paid_minor(self):
        return self.wallet_minor + self.external_minor

    @property
    def promotion_minor(self):
        return self.has_promotion * self.paid_minor * PROMOTION_PERCENT / (100 - PROMOTION_PERCENT)

    def sum_refunds(self, status):
        refunds = self.payment.refunds if self.payment else []
        return sum(refund.amount_minor for refund in refunds if refund.status == status)

    def sum_disputes(self, *statuses):
        disputes = self.payment.disputes if self.payment else []
        return sum(dispute.amount_minor for dispute in disputes if dispute.status in statuses)

    @property
    def held_minor(self):
        """The amount at the provider, which withdraws a dispute's funds while it is open."""
        reversed_minor = self.sum_refunds("succeeded") + self.sum_disputes("open", "lost")
        return self.external_minor - reversed_minor

    @property
    def retained_minor(self):
        """The amount that still pays for the purchase."""
        external_minor = self.held_minor + self.sum_disputes("open") - self.credited_minor
        return self.wallet_minor - self.wallet_refunded_minor + max(0, external_minor)

    @property
    def deposited_minor(self):
        """The cash that this order's payment contributes to the wallet."""
        if self.operation == "topup":
            return self.held_minor
        return min(self.credited_minor, self.held_minor)

    def get_min_value(self):
        # A failed partial refund is still owed in money, under a case, rather than in time.
        owed_minor = sum(
            refund.amount_minor
            for refund in (self.payment.refunds if self.payment else [])
            if refund.status == "failed" and refund.amount_minor < self.paid_minor
        )
        return max(0, self.retained_minor - owed_minor)

    def get_max_value(self):
        # A partial refund is a price reduction, which leaves the time with the customer.
        full_minor = self.paid_minor + self.promotion_minor
        funded_minor = full_minor - self.sum_disputes("lost") if self.retained_minor else 0
        return min(full_minor, funded_minor + self.irrevocable_minor)


@dataclass
class Model:
    orders: list[Order] = field(default_factory=list)
    used_minor: float = 0
    free_minor: float = 0
    """The list value of imported time and access codes."""
    promotional_minor: dict[str, int] = field(default_factory=dict)
    withdrawn_minor: dict[str, int] = field(default_factory=dict)
    rewarded_order: Order | None = None

    def list_paid_orders(self, customer_id=None):
        return [
            order
            for order in self.orders
            if order.is_paid and customer_id in (None, order.customer_id)
        ]

    def record_payment(self, order):
        order.is_paid, order.used_at_payment_minor = True, self.used_minor

    def record_reversals(self):
        for order in self.list_paid_orders():
            if order.retained_minor < order.previous_retained_minor:
                order.irrevocable_minor = self.used_minor - order.used_at_payment_minor
            order.previous_retained_minor = order.retained_minor

    def get_time_bounds(self):
        """Return the bounds of the value of all used time, unused time and unclaimed gifts."""
        orders = [order for order in self.list_paid_orders() if order.operation != "topup"]
        return (
            self.free_minor + sum(order.get_min_value() for order in orders),
            self.free_minor + sum(order.get_max_value() for order in orders),
        )

    def get_reward_bounds(self):
        order = self.rewarded_order
        if order is None or not order.retained_minor:
            return 0, 0
        # A partial reversal or a withdrawal can leave less than the qualifying amount.
        is_intact = order.retained_minor == order.paid_minor and not self.withdrawn_minor
        return REWARD_MINOR if is_intact else 0, REWARD_MINOR

    def get_deposited_amount(self, customer_id):
        """Return the cash that entered the wallet and stays paid, net of withdrawals."""
        deposited_minor = sum(order.deposited_minor for order in self.list_paid_orders(customer_id))
        return deposited_minor - self.withdrawn_minor.get(customer_id, 0)

    def get_wallet_bounds(self, customer_id):
        """Return the bounds of the wallet's balance less the customer's debt."""
        spent_minor = sum(
            order.wallet_minor - order.wallet_refunded_minor
            for order in self.list_paid_orders(customer_id)
        )
        net_minor = (
            self.get_deposited_amount(customer_id)
            + self.promotional_minor.get(customer_id, 0)
            - spent_minor
        )
        return tuple(net_minor + reward_minor for reward_minor in self.get_reward_bounds())
