"""An empty result of an `Index` is trusted only under the protection that the index declares."""

import gc

import pytest

from ledgerhook.processor.infrastructure.db.database import LockConflictError, execute_commands
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import PAYMENTS_BY_ORDER, Payment


@pytest.mark.parametrize("protection", [{}, {"parent": Order, "unique": "one_payment_per_key"}])
def test_an_index_declares_exactly_one_protection(protection):
    with pytest.raises(TypeError, match="exactly one of"):
        Index(Payment, "order_id", **protection)


async def test_a_declared_unique_index_exists_and_starts_with_the_key_columns(harness):
    records = await harness.execute_sql(
        "SELECT indexname, tablename, indexdef FROM pg_indexes WHERE indexdef LIKE 'CREATE UNIQUE%'"
    )
    definitions = {(name, table): definition for name, table, definition in records}
    indexes = [
        candidate
        for candidate in gc.get_objects()
        if type(candidate) is Index and not candidate.is_primary
    ]
    unique_indexes = [index for index in indexes if index.unique and not index.parent]
    assert unique_indexes
    for index in unique_indexes:
        assert (
            f"({', '.join(index.column_names)}" in definitions[index.unique, index.row_type.table]
        )


async def test_children_prefetched_before_the_parent_lock_are_read_again_under_it(harness, stripe):
    db, order = harness.db, await harness.create_order()

    def find_payment_ids(uow):
        uow.require_row(Order, order["id"])
        return [payment.id for payment in uow.find_rows(PAYMENTS_BY_ORDER, order["id"])]

    async with db.open_transaction() as conn:
        uow = UnitOfWork(db.clock(), db.settings, db.cipher, takes_locks=True)
        uow.prefetch_key(PAYMENTS_BY_ORDER, order["id"])
        await execute_commands(conn, uow, [])
        payment = await harness.create_checkout(order)
        assert await execute_commands(conn, uow, [find_payment_ids]) == [[payment["id"]]]


async def test_child_lookup_conflicts_with_parent_lock_holder(harness):
    order = await harness.create_order()

    def find_payments(uow):
        return uow.find_rows(PAYMENTS_BY_ORDER, order["id"])

    async with harness.db.open_transaction() as conn:
        uow = UnitOfWork(
            harness.db.clock(), harness.db.settings, harness.db.cipher, takes_locks=True
        )
        assert await execute_commands(conn, uow, [find_payments]) == [[]]
        (result,) = await harness.db.commit_batch([find_payments])
    assert isinstance(result, LockConflictError)
