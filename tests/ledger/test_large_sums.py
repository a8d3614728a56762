"""A sum is unbounded, although each of its terms is a `bigint`."""

from ledgerhook.processor.ledger.accounts import PROMOTIONS, get_wallet_account
from ledgerhook.processor.ledger.checkpoints import append_checkpoints
from ledgerhook.processor.ledger.posting import Posting
from ledgerhook.processor.money_movement.cases.lifecycle import open_case
from ledgerhook.processor.money_movement.wallets.wallet import grant_wallet_credit

TERM_MINOR = 2**63 - 1


async def test_status_reports_unapplied_money_above_the_bigint_range(harness):
    harness.verify_on_teardown = False
    for subject_id in ("a", "b"):
        await harness.db.commit_command(
            lambda uow, subject_id=subject_id: open_case(uow, "mismatch", subject_id, "A summary.")
        )
    await harness.execute_sql("UPDATE cases SET currency = 'EUR', amount_minor = $1", TERM_MINOR)
    assert (await harness.get("/status"))["unapplied_minor"] == {"EUR": 2 * TERM_MINOR}


async def test_a_wallet_above_the_bigint_range_is_usable(harness):
    def grant_credit(uow):
        posting = Posting(PROMOTIONS, get_wallet_account("ann"), TERM_MINOR, "EUR")
        reference = ("adjustment", uow.generate_id("adj"))
        grant_wallet_credit(uow, "adjustment", reference, [posting], promotional=True)

    await harness.db.commit_batch([grant_credit] * 3)
    await append_checkpoints(harness.db)
    await harness.create_order(1)
    expected_minor = 3 * TERM_MINOR - 1
    assert (await harness.credit_wallet(1))["wallet"]["promotional_minor"] == expected_minor + 1
    assert (await harness.get_balances())["customer_wallet"] == expected_minor + 1
    lines = await harness.list_resources("/customers/ann/wallets/EUR/statement")
    assert lines[1]["balance_minor"] == expected_minor
