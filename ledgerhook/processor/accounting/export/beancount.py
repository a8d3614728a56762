"""The ledger in Beancount syntax. Customers are metadata, not accounts: there can be millions."""

import re
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Any

from ledgerhook.processor.base.currencies import to_decimal
from ledgerhook.processor.ledger.accounts import AccountType

ACCOUNTS: dict[AccountType, str] = {
    "provider_clearing": "Assets:ProviderClearing",
    "treasury": "Assets:Treasury",
    "customer_debt": "Assets:CustomerDebt",
    "customer_wallet": "Liabilities:CustomerWallets",
    "unapplied": "Liabilities:Unapplied",
    "withdrawals_payable": "Liabilities:WithdrawalsPayable",
    "fund": "Liabilities:Funds",
    "opening_balance": "Equity:OpeningBalance",
    "platform_clearing": "Income:Sales",
    "fees": "Expenses:Fees",
    "promotions": "Expenses:Promotions",
    "adjustments": "Expenses:Adjustments",
    "write_offs": "Expenses:WriteOffs",
}
_EPOCH = date(1970, 1, 1)


class BeancountFormatter:
    """Formats one file. Call `format_opening_balances`, then `format_entries` any number of times,
    then `format_closing_balances`.
    """

    def __init__(self) -> None:
        self._accounts: dict[tuple[AccountType, str | None], str] = {}
        self._transaction_id = ""
        self._last_date = _EPOCH

    def format_opening_balances(self, entry_date: date, balances: Iterable[Any]) -> Iterator[str]:
        """Yield one transaction with the balances brought forward, which sum to zero."""
        if postings := [self._format_posting(*balance) for balance in balances if balance[3]]:
            self._last_date = entry_date
            yield f'{entry_date} * "Balances brought forward"'
            yield from postings

    def format_entries(self, rows: Iterable[Any]) -> Iterator[str]:
        for row in rows:
            if row["transaction_id"] != self._transaction_id:
                self._transaction_id = row["transaction_id"]
                yield from self._format_header(row)
            account = row["account_type"], row["account_name"]
            yield self._format_posting(*account, row["currency"], row["amount_minor"])
            if row["customer_id"] is not None:
                yield f"    customer: {_quote_string(row['customer_id'])}"

    def format_closing_balances(self, balances: Iterable[Any]) -> Iterator[str]:
        """Yield balance assertions, so that `bean-check` detects a missing entry."""
        yield ""
        entry_date = self._last_date + timedelta(days=1)
        for account_type, name, currency, amount_minor in balances:
            amount = to_decimal(int(amount_minor), currency)
            account = self._get_account_name(account_type, name)
            yield f"{entry_date} balance {account} {amount:f} ~ 0 {currency}"
        yield ""
        yield from (f"{_EPOCH} open {account}" for account in sorted(self._accounts.values()))

    def _format_header(self, row: Any) -> Iterator[str]:
        entry_date = date.fromisoformat(row["posted_at"][:10])
        self._last_date = max(self._last_date, entry_date)
        narration = f"{row['type']}: {row['reason']}" if row["reason"] else row["type"]
        yield f"\n{entry_date} * {_quote_string(narration)}"
        yield f"  id: {_quote_string(row['transaction_id'])}"
        yield f"  reference: {_quote_string(row['reference_id'])}"
        yield f"  occurred: {_quote_string(row['occurred_at'])}"
        if row["compensates_id"]:
            yield f"  compensates: {_quote_string(row['compensates_id'])}"

    def _format_posting(
        self, account_type: AccountType, name: str | None, currency: str, amount_minor: int
    ) -> str:
        account = self._get_account_name(account_type, name)
        return f"  {account}  {to_decimal(int(amount_minor), currency):f} {currency}"

    def _get_account_name(self, account_type: AccountType, name: str | None) -> str:
        if (account_type, name) not in self._accounts:
            account = ACCOUNTS[account_type]
            if name:
                account += ":" + re.sub("[^A-Za-z0-9]", "-", name).capitalize()
            while account in self._accounts.values():  # `a.b` and `a_b` stay two accounts
                account += "-2"
            self._accounts[account_type, name] = account
        return self._accounts[account_type, name]


def _quote_string(text: str) -> str:
    return '"' + " ".join(text.splitlines()).replace("\\", "\\\\").replace('"', '\\"') + '"'
