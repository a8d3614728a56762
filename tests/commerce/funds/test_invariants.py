"""Model-based tests of random fund operations, and `verify` checks on corrupted fund data."""

import random
from collections import Counter

import pytest

from ledgerhook.processor.ledger.checkpoints import append_checkpoints
from ledgerhook.processor.operations.maintenance.verify import load_checks
from tests.commerce.funds.fund_harness import get_allocations


class FundModel:
    def __init__(self, fund_harness, seed):
        self.fund_harness, self.random = fund_harness, random.Random(seed)
        self.member_balances, self.incomes, self.expenses = Counter(), [], []
        self.contributed_minor = self.refunded_minor = 0

    async def pay_contribution(self):
        member, price = self.random.choice("abcd"), self.random.randint(1, 900)
        share = self.random.randint(1, price)
        payment = await self.fund_harness.pay_contribution(member, share, price)
        self.incomes.append(
            {"payment": payment, "share": share, "price": price, "returned_minor": 0}
        )
        self.member_balances[member] += share
        self.contributed_minor += share

    async def refund_contribution(self):
        if not (
            refundable_incomes := [
                income for income in self.incomes if income["returned_minor"] < income["price"]
            ]
        ):
            return
        income = self.random.choice(refundable_incomes)
        payment, share, price, returned_minor = income.values()
        amount_minor = self.random.choice(
            [price - returned_minor, self.random.randint(1, price - returned_minor)]
        )
        await self.fund_harness.refund_payment(payment, amount_minor)
        income["returned_minor"] += amount_minor
        share_refund_minor = (
            share * (returned_minor + amount_minor) // price - share * returned_minor // price
        )
        debit_minor = min(share_refund_minor, self.member_balances[payment["customer_id"]])
        self.member_balances[payment["customer_id"]] -= debit_minor
        self.refunded_minor += debit_minor

    async def create_expense(self):
        amount_minor, mode = self.random.randint(1, 600), self.random.choice(["even", "random"])
        if amount_minor > self.member_balances.total():
            await self.fund_harness.create_expense(amount_minor, mode, expected_status=409)
            return
        self.expenses.append(expense := await self.fund_harness.create_expense(amount_minor, mode))
        assert sum(get_allocations(expense).values()) == amount_minor
        self.member_balances.subtract(get_allocations(expense))

    async def correct_expense(self):
        if self.expenses:
            expense = self.expenses.pop(self.random.randrange(len(self.expenses)))
            await self.fund_harness.correct_expense(expense)
            self.member_balances.update(get_allocations(expense))

    async def write_checkpoints(self):
        await append_checkpoints(self.fund_harness.app.db)

    async def assert_balances(self):
        spent_minor = sum(expense["amount_minor"] for expense in self.expenses)
        totals = (
            self.contributed_minor,
            self.refunded_minor,
            spent_minor,
            self.member_balances.total(),
        )
        assert (
            await self.fund_harness.get_member_balances(),
            await self.fund_harness.get_totals(),
        ) == (dict(self.member_balances), totals)
        assert min(self.member_balances.values(), default=0) >= 0


@pytest.mark.parametrize("seed", range(3))
async def test_member_balances_sum_to_the_fund_balance_after_any_operation_sequence(
    harness, fund_harness, seed
):
    model = FundModel(fund_harness, seed)
    operations = [
        model.pay_contribution,
        model.refund_contribution,
        model.create_expense,
        model.correct_expense,
        model.write_checkpoints,
    ]
    for operation in model.random.choices(operations, [4, 3, 4, 1, 1], k=50):
        await operation()
        await model.assert_balances()

    assert await harness.count_rows("fund_movements WHERE type = 'income'") == len(model.incomes)
    await harness.execute_sql("TRUNCATE ledger_checkpoints, customer_checkpoints")
    await model.assert_balances()
    await model.write_checkpoints()
    await model.assert_balances()


FUND_CORRUPTIONS = {
    "fund_allocations_add_up_to_their_movement": ("fund_allocations", "amount_minor = 1", "true"),
    "fund_corrections_reverse_their_expense": (
        "fund_allocations",
        "customer_id = 'bo'",
        "amount_minor < 0",
    ),
    "fund_incomes_are_the_shares_of_paid_orders": ("orders", "test = true", "true"),
    "fund_refunds_are_the_returned_part_of_their_income": (
        "fund_movements",
        "amount_minor = -2000",
        "type = 'refund'",
    ),
    "fund_movements_match_the_ledger": ("fund_movements", "currency = 'USD'", "true"),
    "no_fund_member_is_negative": ("fund_movements", "customer_id = 'bo'", "type = 'refund'"),
    "fund_members_explain_the_balance": ("fund_allocations", "amount_minor = 2", "true"),
}


async def test_verify_detects_each_fund_corruption(harness, fund_harness):
    await fund_harness.refund_payment(await fund_harness.pay_contribution("ann", 1000), 100)
    await fund_harness.correct_expense(await fund_harness.create_expense(100))
    async with harness.db.pool.acquire() as conn:
        for check, (table, change, condition) in FUND_CORRUPTIONS.items():
            assert await conn.fetch(*build_check_query(check)) == []
            await conn.execute(f"BEGIN; ALTER TABLE {table} DISABLE TRIGGER USER")
            await conn.execute(f"UPDATE {table} SET {change} WHERE {condition}")
            violations = await conn.fetch(*build_check_query(check))
            await conn.execute("ROLLBACK")
            assert violations, check


def build_check_query(check):
    sql = load_checks()[check]
    return (sql, "") if "$1" in sql else (sql,)
