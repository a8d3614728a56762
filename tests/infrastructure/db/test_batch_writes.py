"""The rows of a batch round-trip through PostgreSQL unchanged."""

from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.infrastructure.access.audit import AuditRecord

TEXT_SAMPLES = [None, "", "NULL", "|", "||", '{"a","b"}', "\\", "a\x1fb\n", " ", "é|😀", "$1", "'"]


async def test_arbitrary_text_round_trips_in_its_row_and_column(harness):
    now = harness.db.clock()
    batches = [
        TEXT_SAMPLES,
        TEXT_SAMPLES[::-1],
        [""],
        [None],
        ["", ""],
        [None, ""],
        ["", "x"],
        ["x", "y", "x"],
    ]
    for texts in batches:
        rows = [
            AuditRecord(generate_id("aud"), now, text, "key", "action", text or "", None, text)
            for text in texts
        ]
        await harness.db.commit_command(lambda uow, rows=rows: [uow.add(row) for row in rows])
        ids = [row.id for row in rows]
        assert (
            await harness.db.read_snapshot(lambda uow, ids=ids: uow.get_rows(AuditRecord, ids))
            == rows
        )
