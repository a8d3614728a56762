"""Fund reports: pagination, `as_of` queries and CSV export."""

import csv

from ledgerhook.processor.commerce.funds import exports


async def fetch_all_pages(harness, path):
    rows, cursor = [], ""
    while cursor is not None:
        page = await harness.get(f"{path}?limit=1" + (f"&cursor={cursor}" if cursor else ""))
        rows, cursor = rows + page["data"], page["next_cursor"]
    return rows


async def fetch_csv_rows(harness, path):
    headers = {"Authorization": f"Bearer {harness.api_key}"}
    async with harness.http.get(
        f"{harness.url}/v1/admin{path}?format=csv", headers=headers
    ) as response:
        return list(csv.DictReader((await response.text("utf-8-sig")).splitlines()))


async def test_reports_support_pagination_and_as_of_timestamps(harness, fund_harness):
    await fund_harness.pay_contribution("ann", 300)
    await fund_harness.pay_contribution("bo", 500)
    expense = await fund_harness.create_expense(200)
    as_of_query = "?as_of=" + expense["posted_at"]
    await fund_harness.pay_contribution("cy", 50)
    await fund_harness.correct_expense(expense)

    assert await fund_harness.get_totals(as_of_query) == (800, 0, 200, 600)
    assert await fund_harness.get_member_balances(as_of_query) == {"ann": 200, "bo": 400}
    assert await fund_harness.get_totals("?as_of=2020-01-01") == (0, 0, 0, 0)
    assert len(await harness.list_resources(f"/funds/club/movements{as_of_query}")) == 3
    assert len(await harness.list_resources(f"/funds/club/members/ann/statement{as_of_query}")) == 2

    lines = await fetch_all_pages(harness, "/funds/club/members/ann/statement")
    assert [(line["type"], line["amount_minor"], line["net_minor"]) for line in lines] == [
        ("correction", 100, 300),
        ("expense", -100, 200),
        ("income", 300, 300),
    ]
    assert [
        member["net_minor"] for member in await fetch_all_pages(harness, "/funds/club/members")
    ] == [300, 500, 50]
    assert len(await fetch_all_pages(harness, "/funds/club/movements")) == 5
    allocations = await fetch_all_pages(
        harness, f"/funds/club/movements/{expense['id']}/allocations"
    )
    assert allocations == expense["allocations"]
    assert [fund["balance_minor"] for fund in await harness.list_resources("/funds")] == [850]


async def test_csv_contains_every_page_and_escapes_formulas(harness, fund_harness, monkeypatch):
    monkeypatch.setattr(exports, "_ROWS_PER_CHUNK", 1)
    await fund_harness.pay_contribution("=1+1", 300)
    await fund_harness.pay_contribution("Zoë", 505)
    expense = await fund_harness.create_expense(200, reason='@SUM(A1), "rent"')

    members = await fetch_csv_rows(harness, "/funds/club/members")
    assert [(member["customer_id"], member["net"], member["currency"]) for member in members] == [
        ("'=1+1", "2.00", "EUR"),
        ("Zoë", "4.05", "EUR"),
    ]
    line, _ = await fetch_csv_rows(harness, "/funds/club/members/Zoë/statement")
    assert (line["amount"], line["reason"]) == ("-1.00", '\'@SUM(A1), "rent"')
    assert len(await fetch_csv_rows(harness, "/funds/club/movements")) == 3
    assert (
        len(await fetch_csv_rows(harness, f"/funds/club/movements/{expense['id']}/allocations"))
        == 2
    )
    assert [fund["spent"] for fund in await fetch_csv_rows(harness, "/funds")] == ["2.00"]
