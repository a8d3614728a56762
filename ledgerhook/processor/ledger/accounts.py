"""The chart of accounts."""

from typing import Literal

import msgspec

AccountType = Literal[
    "provider_clearing",
    "treasury",
    "customer_debt",
    "fees",
    "promotions",
    "adjustments",
    "write_offs",
    "opening_balance",
    "customer_wallet",
    "unapplied",
    "withdrawals_payable",
    "fund",
    "platform_clearing",
]

DEBIT, CREDIT = 1, -1
NORMAL_SIDE: dict[AccountType, int] = {
    "provider_clearing": DEBIT,  # funds held by a provider
    "treasury": DEBIT,  # the merchant's bank account
    "customer_debt": DEBIT,  # payment reversals of funds that the customer had already spent
    "fees": DEBIT,
    "promotions": DEBIT,  # the cost of promotional credit
    "adjustments": DEBIT,  # the cost of cash that operators credit to wallets
    "write_offs": DEBIT,  # losses, net of retained unclaimed funds
    "opening_balance": DEBIT,  # balances imported from another system
    "customer_wallet": CREDIT,
    "unapplied": CREDIT,  # received funds that settled no order
    "withdrawals_payable": CREDIT,
    "fund": CREDIT,
    "platform_clearing": CREDIT,  # sales
}


class Account(msgspec.Struct, frozen=True, gc=False):
    type: AccountType
    name: str | None = None
    customer_id: str | None = None


TREASURY = Account("treasury")
FEES = Account("fees")
PROMOTIONS = Account("promotions")
ADJUSTMENTS = Account("adjustments")
WRITE_OFFS = Account("write_offs")
OPENING_BALANCE = Account("opening_balance")
UNAPPLIED = Account("unapplied")
WITHDRAWALS_PAYABLE = Account("withdrawals_payable")
PLATFORM = Account("platform_clearing")


def get_clearing_account(provider: str) -> Account:
    return Account("provider_clearing", provider)


def get_wallet_account(customer_id: str) -> Account:
    return Account("customer_wallet", None, customer_id)


def get_debt_account(customer_id: str) -> Account:
    return Account("customer_debt", None, customer_id)
