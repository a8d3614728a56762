"""Cached totals stay exact, and make a read's cost independent of finished history."""

from datetime import timedelta

from ledgerhook.processor.ledger.accounts import PROMOTIONS, get_wallet_account
from ledgerhook.processor.ledger.posting import Posting
from ledgerhook.processor.money_movement.orders.customer_status import enable_settlement_hooks
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.wallets.rows import Credit
from ledgerhook.processor.money_movement.wallets.wallet import grant_wallet_credit
from ledgerhook.sql import load_queries
from tests.commerce.funds.fund_harness import FundHarness
from tests.commerce.support import make_order_command

HISTORY_TABLES = ["wallet_credits", "orders", "fund_movements", "fund_allocations"]
ROWS_READ_QUERY = """
SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class
WHERE relname = ANY($1) OR oid IN (
    SELECT indexrelid FROM pg_index WHERE indrelid::regclass::text = ANY($1))
"""


async def grant_credits(harness, credit_count):
    """Grant credits of 1 that expire in `credit_count` days, one day less, and so on."""

    def grant_all(uow):
        for days in range(credit_count, 0, -1):
            posting = Posting(PROMOTIONS, get_wallet_account("ann"), 1, "EUR")
            reference = ("adjustment", uow.generate_id("adj"))
            expires_at = uow.now + timedelta(days=days)
            grant_wallet_credit(
                uow, "adjustment", reference, [posting], promotional=True, expires_at=expires_at
            )

    await harness.db.commit_command(grant_all)


def make_goods_order(idempotency_key, amount_minor, **fields):
    return make_order_command(
        idempotency_key, operation="goods", plan=None, subtotal_minor=amount_minor, **fields
    )


async def test_an_order_loads_only_the_credits_that_it_needs(harness):
    await grant_credits(harness, 200)

    def count_loaded_credits(uow):
        make_goods_order("a", 3)(uow)
        return len(uow.get_cached_rows(Credit))

    assert await harness.db.commit_command(count_loaded_credits) == 8


async def test_a_batch_spends_credits_in_order_across_several_loads(harness):
    await grant_credits(harness, 200)
    harness.advance_clock(days=10, hours=1)
    await harness.db.commit_batch([make_goods_order(key, 30) for key in "abc"])
    assert (await harness.get_wallet())["promotional_minor"] == 100
    harness.advance_clock(days=90)
    assert (await harness.get_wallet())["promotional_minor"] == 100


async def test_current_totals_read_no_history(harness, stripe):
    await grant_credits(harness, 3)
    await harness.put("/promotions/TEN", {"percent_bps": 1000})
    await harness.create_order(promo_code="TEN", use_wallet=False)
    fund_harness = await FundHarness(harness, stripe).create_fund()
    await fund_harness.pay_contribution("bob", 1000)
    await fund_harness.create_expense(100)
    (fund,) = await harness.list_resources("/funds")
    name, fund_queries = fund["name"], load_queries("funds")

    async with harness.db.open_transaction() as conn:
        rows_read = await conn.fetchval(ROWS_READ_QUERY, HISTORY_TABLES)
        totals = [
            (await conn.fetchrow(*query))[-1]
            for query in (
                (load_queries("wallets")["sum_unspent_credits"], ["ann"], ["EUR"]),
                (load_queries("commerce")["count_promotion_uses"], ["TEN"]),
                (fund_queries["sum_outflows"], [name]),
                (fund_queries["sum_all_member_balances"], [name]),
                (fund_queries["sum_member_balances"], [name], ["bob"]),
                (fund_queries["get_member"], name, "bob", None),
            )
        ]
        assert totals == [3, 1, 100, 900, 900, 900]
        assert await conn.fetchval(ROWS_READ_QUERY, HISTORY_TABLES) == rows_read


async def test_only_the_first_status_change_reads_a_customers_orders(harness):
    def count_loaded_orders(uow):
        enable_settlement_hooks(uow, "ann")
        return len(uow.get_cached_rows(Order))

    await harness.create_order()
    assert await harness.db.commit_command(count_loaded_orders) == 1
    await harness.execute_sql("UPDATE orders SET watched = false")  # a second scan would load it
    assert await harness.db.commit_command(count_loaded_orders) == 0


async def test_concurrent_writers_do_not_wait_and_the_cache_rebuilds(harness):
    await harness.put("/promotions/TEN", {"percent_bps": 1000})
    order = await harness.create_order(promo_code="TEN")
    async with harness.db.open_transaction() as conn:
        await conn.execute("UPDATE orders SET state = 'cancelled' WHERE id = $1", order["id"])
        await harness.create_order(customer_id="bob", promo_code="TEN")
        await harness.create_order(customer_id="cy", promo_code="TEN")
    assert (await harness.get("/promotions/TEN"))["redemptions"] == 2

    await harness.execute_sql("TRUNCATE running_totals")
    await harness.execute_sql("CALL rebuild_running_totals()")
    assert (await harness.get("/promotions/TEN"))["redemptions"] == 2
