"""Fund expenses and their corrections."""

import asyncio

import asyncpg
import pytest

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.funds.expenses import post_expense
from ledgerhook.processor.commerce.funds.models import ExpenseRequest
from ledgerhook.processor.infrastructure.db.database import LockConflictError
from tests.commerce.funds.fund_harness import get_allocations


def make_expense_command(amount_minor):
    request = ExpenseRequest(amount_minor=amount_minor, reason="Hall rent")
    return lambda uow: post_expense(uow, "club", request)


async def test_share_above_a_member_balance_is_redistributed_and_a_correction_applies_once(
    harness, fund_harness
):
    for member, share in {"ann": 4000, "bo": 4000, "cy": 1000}.items():
        await fund_harness.pay_contribution(member, share)
    preview = await harness.post("/funds/club/expenses/preview", {"amount_minor": 6001})
    assert await fund_harness.get_totals() == (9000, 0, 0, 9000)

    expense = await fund_harness.create_expense(6001)
    assert (
        get_allocations(expense)
        == get_allocations(preview)
        == {"ann": 2501, "bo": 2500, "cy": 1000}
    )
    assert await fund_harness.get_totals() == (9000, 0, 6001, 2999)
    assert get_allocations(await fund_harness.create_expense(2)) == {"ann": 1, "bo": 1}

    await fund_harness.pay_contribution("di", 500)
    correction = await fund_harness.correct_expense(expense)
    assert get_allocations(correction) == {"ann": -2501, "bo": -2500, "cy": -1000}
    assert await fund_harness.get_member_balances() == {
        "ann": 3999,
        "bo": 3999,
        "cy": 1000,
        "di": 500,
    }
    transaction = await harness.get(f"/ledger/transactions/{correction['transaction_id']}")
    assert transaction["compensates_id"] == expense["transaction_id"]
    expense = await harness.get(f"/funds/club/movements/{expense['id']}")
    assert expense["corrected_by_id"] == correction["id"]
    assert (await fund_harness.correct_expense(expense, expected_status=409))[
        "code"
    ] == "already_corrected"
    assert (await fund_harness.correct_expense(correction, expected_status=409))[
        "code"
    ] == "not_an_expense"


async def test_preview_seed_selects_the_same_members(harness, fund_harness):
    for index in range(6):
        await fund_harness.pay_contribution(f"member-{index}", 100)
    random_expense = {"amount_minor": 90, "mode": "Random", "member_count": 3}
    preview = await harness.post("/funds/club/expenses/preview", random_expense)
    expense = await fund_harness.create_expense(**random_expense, seed=preview["seed"])

    assert get_allocations(expense) == get_allocations(preview)
    assert list(get_allocations(expense).values()) == [30, 30, 30]
    assert len(get_allocations(await fund_harness.create_expense(500, "random"))) == 6


async def test_invalid_input_is_rejected_with_the_relevant_values(harness, fund_harness):
    await fund_harness.pay_contribution("ann", 500)
    share = {"name": "club", "amount_minor": 101}
    order = {"customer_id": "ann", "operation": "goods", "subtotal_minor": 200, "fund": share}

    error = await fund_harness.create_expense(501, expected_status=409)
    assert (error["balance_minor"], error["amount_minor"]) == (500, 501)
    assert (await fund_harness.create_expense(1, currency="usd", expected_status=422))[
        "fund_currency"
    ] == "EUR"
    assert (
        "random"
        in (await fund_harness.create_expense(1, member_count=2, expected_status=422))["detail"]
    )
    assert (await harness.put("/funds/Club", {"currency": "USD"}, expected_status=409))[
        "fund_currency"
    ] == "EUR"
    error = await harness.post("/orders", order | {"currency": "USD"}, expected_status=422)
    assert error["code"] == "fund_currency_mismatch"
    order["currency"] = "EUR"
    error = await harness.post("/orders", order | {"discount_minor": 100}, expected_status=422)
    assert error["external_minor"] == 100
    for path in ("/orders", "/quotes"):
        await harness.post(path, order | {"fund": share | {"name": "other"}}, expected_status=404)
    assert (await fund_harness.get_totals(), await harness.count_rows("orders")) == (
        (500, 0, 0, 500),
        1,
    )


async def test_concurrent_expenses_cannot_overdraw_the_fund(harness, fund_harness):
    await fund_harness.pay_contribution("ann", 1000)
    write_finished, commit_allowed = asyncio.Event(), asyncio.Event()

    async def block_first_commit(_conn, _uow):
        if not write_finished.is_set():
            write_finished.set()
            await commit_allowed.wait()

    harness.db.after_write.append(block_first_commit)
    try:
        first_task = asyncio.create_task(harness.db.commit_batch([make_expense_command(700)]))
        await write_finished.wait()
        assert isinstance(
            (await harness.db.commit_batch([make_expense_command(700)]))[0], LockConflictError
        )
        await fund_harness.pay_contribution("bo", 50)  # a contribution does not need the fund lock
    finally:
        commit_allowed.set()
        harness.db.after_write.remove(block_first_commit)
    await first_task

    assert isinstance(
        (await harness.db.commit_batch([make_expense_command(700)]))[0], ConflictError
    )
    assert await fund_harness.get_member_balances() == {"ann": 300, "bo": 50}


async def test_expenses_in_one_batch_cannot_overdraw_the_fund(harness, fund_harness):
    await fund_harness.pay_contribution("ann", 1000)
    _, second_result, _ = await harness.db.commit_batch(
        [make_expense_command(700), make_expense_command(700), make_expense_command(300)]
    )
    assert second_result.extensions["balance_minor"] == 300
    assert await fund_harness.get_totals() == (1000, 0, 1000, 0)


COPY_MOVEMENT_SQL = """INSERT INTO fund_movements
    SELECT 'mov_z', fund_name, type, currency, amount_minor,
    transaction_id, posted_at, customer_id, order_id, payment_id, reason, mode, seed,
    allocation_count, corrects_id FROM fund_movements WHERE type = '{}'"""
INSERT_ALLOCATION_SQL = (
    "INSERT INTO fund_allocations SELECT {}, 'club', {}, {}, now() FROM fund_allocations"
)


async def test_database_rejects_invalid_fund_history(harness, fund_harness):
    await fund_harness.pay_contribution("ann", 1000)
    await fund_harness.create_expense(100)
    partial_allocation_sql = INSERT_ALLOCATION_SQL.format("'mov_z'", "'ann'", 99)
    for statement, constraint in [
        (COPY_MOVEMENT_SQL.format("income"), "one_income_per_payment"),
        (COPY_MOVEMENT_SQL.format("expense"), "allocations_add_up"),
        (
            f"WITH copied AS ({COPY_MOVEMENT_SQL.format('expense')}) {partial_allocation_sql}",
            "allocations_add_up",
        ),
        (INSERT_ALLOCATION_SQL.format("movement_id", "'bo'", 1), "allocations_add_up"),
        ("UPDATE fund_allocations SET customer_id = 'bo'", "only_grows"),
        ("DELETE FROM fund_movements", "only_grows"),
        ("UPDATE funds SET currency = 'USD'", "only_grows"),
    ]:
        with pytest.raises(asyncpg.IntegrityConstraintViolationError) as exc_info:
            await harness.execute_sql(statement)
        assert exc_info.value.constraint_name == constraint
