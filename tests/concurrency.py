"""Force two commands to overlap, bypassing the batcher that would serialize them."""

from ledgerhook.processor.infrastructure.db.batch_writer import write_changes
from ledgerhook.processor.infrastructure.db.database import LockConflictError, execute_commands
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


async def race_commands(harness, first_command, second_command):
    """Run `second_command` on another connection after `first_command` runs and before it writes.

    Return both results. A `RequestError` is returned, not raised.
    """
    db = harness.db
    async with db.open_transaction() as conn:
        uow = UnitOfWork(db.clock(), db.settings, db.cipher, takes_locks=True)
        (first_result,) = await execute_commands(conn, uow, [first_command])
        (second_result,) = await db.commit_batch([second_command])
        await write_changes(conn, uow.identity_map)
        for statement in db.after_write:
            await statement(conn, uow)
    if isinstance(second_result, LockConflictError):
        (second_result,) = await db.commit_batch([second_command])
    return first_result, second_result
