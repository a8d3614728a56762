"""The content of console pages."""

import re
from datetime import UTC, datetime, timedelta

from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.operations.installation.heartbeat import Heartbeat
from ledgerhook.processor.operations.overview.activity import HourView
from ledgerhook.web.console import charts
from ledgerhook.web.console.app import PAGES
from tests.operations.test_restore import change_marker
from tests.web.console.sample_data import FUND_NAME, HTML_INJECTION_TEXT, create_sample_data


async def test_every_link_resolves_to_page_with_escaped_markup(
    harness, stripe, receiver, console_client
):
    await create_sample_data(
        harness, stripe, receiver, customer=HTML_INJECTION_TEXT, text=HTML_INJECTION_TEXT
    )
    pending_urls, visited_urls, escaped_page_count = ["/console/"], {"/console/"}, 0
    while pending_urls:
        url = pending_urls.pop()
        page = await console_client.send_request("GET", url)
        is_file = page.headers["Content-Type"].startswith("text/csv")
        assert page.status == 200 and (is_file or "marquee" not in page.tags), url
        escaped_page_count += HTML_INJECTION_TEXT in page.text
        base_path = console_client.current_path.partition("?")[0]
        for link in page.links:
            link = base_path + link if link.startswith("?") else link
            normalized_link = re.sub(r"(whk|txn|evt)_\w+", r"\1", link)
            if normalized_link not in visited_urls:
                visited_urls.add(normalized_link)
                pending_urls.append(link)

    assert escaped_page_count > 20
    for path in PAGES:
        pattern = "/console" + re.sub(r"\{\w+\}", "[^/]+", path) + r"(\?.*)?"
        assert any(re.fullmatch(pattern, url) for url in visited_urls), path


async def test_lost_payment_case_shows_its_amount(harness, stripe, console_client):
    await change_marker(harness, "copy")
    metadata = {"metadata[ledgerhook_payment_id]": generate_id("pay")}
    payment = stripe.add_payment(1234, "EUR", metadata)
    await harness.deliver_webhooks(*stripe.set_payment_status(payment, "succeeded"))
    (case,) = await harness.list_resources("/cases")

    page = await console_client.send_request("GET", f"/console/cases/{case['id']}")
    assert page.status == 200 and "12.34" in page.text and payment.id in page.text


async def test_payment_page_shows_full_history(sample_data, console_client):
    text = (await console_client.open_page(f"payments/{sample_data.paid_payment['id']}")).text
    for expected_text in (
        "Paid 120.00 EUR",
        "payment_intent.succeeded",
        "Refund succeeded 20.00 EUR",
        "Fund income",
        "Fund refund",
        "Refundable100.00 EUR",
        "order.partially_refunded",
        "shop Delivered",
    ):
        assert expected_text in text


async def test_search_finds_any_id_reference_or_customer(harness, sample_data, console_client):
    payment, (case,) = (
        sample_data.paid_payment,
        await harness.list_resources("/cases?type=underpayment"),
    )
    (event, *_) = await harness.list_resources(f"/events?subject_id={payment['order_id']}")
    (unmatched_webhook,) = await harness.list_resources("/webhooks?status=unmatched")
    for text, page in {
        f"+{payment['id'].upper()}+": f"payments/{payment['id']}",
        payment["provider_reference"]: f"payments/{payment['id']}",
        payment["checkout_reference"]: f"payments/{payment['id']}",
        sample_data.refund["id"]: f"payments/{payment['id']}",
        event["id"]: f"orders/{payment['order_id']}",
        case["id"]: f"cases/{case['id']}",
        sample_data.unmatched_deliveries.id: f"webhooks/{unmatched_webhook['id']}",
        unmatched_webhook["provider_event_id"]: f"webhooks/{unmatched_webhook['id']}",
        sample_data.expense["id"]: f"funds/{FUND_NAME}/movements/{sample_data.expense['id']}",
        "ann": "customer?id=ann",
        "Club": f"funds/{FUND_NAME}",
    }.items():
        await console_client.open_page(f"search?q={text}")
        assert console_client.current_path == f"/console/{page}"
    assert "0 results" in (await console_client.open_page("search?q=nobody")).text


async def test_invalid_url_returns_descriptive_error_page(console_client):
    for url, status, expected_text in [
        ("payments/pay_1", 404, "There is no payment"),
        ("nowhere", 404, "no such page"),
        ("ledger?as_of=soon", 422, "valid date"),
        ("customer", 422, "customer_id"),
        ("search?q=%00", 422, "NUL"),
        ("download/resolve_case", 404, "no download"),
    ]:
        page = await console_client.open_page(url)
        assert (page.status, expected_text in page.text) == (status, True), page.text


async def test_overview_reports_missing_workers_backlog_and_unmatched_webhooks(
    harness, stripe, console_client
):
    assert "No worker is running" in (await console_client.open_page("")).text
    worker = Heartbeat(harness.db, ["refunds"])
    await worker.send_heartbeat()
    assert "Nothing is stuck" in (await console_client.open_page("")).text

    await harness.post_webhooks(stripe.create_direct_payment(100)[0])
    harness.advance_clock(minutes=5)
    await worker.send_heartbeat()
    text = (await console_client.open_page("")).text
    assert "The webhooks queue is 5 min behind1 job due. No worker serves it." in text
    await harness.drain_queues()
    assert "1 unmatched webhook" in (await console_client.open_page("")).text


async def test_each_payment_is_charted_once_before_and_after_aggregation(harness, stripe):
    async def get_totals():
        hours = await harness.list_resources("/activity")
        return sorted(
            (hour_view["classification"], hour_view["payments"], hour_view["amount_minor"])
            for hour_view in hours
        )

    await harness.pay_order(stripe, await harness.create_order(1000))
    harness.advance_clock(minutes=1)
    await harness.pay_order(stripe, await harness.create_order(1000), 900)
    for _ in range(3):
        assert await get_totals() == [("paid", 1, 1000), ("underpayment", 1, 900)]
        await harness.run_maintenance_tasks("count_payments")
        harness.advance_clock(minutes=10)
    assert await harness.count_rows("payment_hours") == 2


def test_chart_separates_currencies_and_keeps_rare_classification_visible():
    now = datetime(2027, 1, 2, 13, 30, tzinfo=UTC)

    def build_hour_view(age_hours, classification, currency, payments):
        timestamp = now.replace(minute=0) - timedelta(hours=age_hours)
        fields = {"classification": classification, "currency": currency, "payments": payments}
        return HourView(hour=timestamp, amount_minor=payments * 100, **fields)

    hours = [
        build_hour_view(0, "paid", "EUR", 90_000),
        build_hour_view(1, "underpayment", "EUR", 1),
    ]
    hours += [build_hour_view(2, "duplicate", "EUR", 5), build_hour_view(2, "paid", "JPY", 7)]
    volume_chart = charts.build_volume_chart(hours, charts.PERIODS["7d"], now, "EUR")
    assert (volume_chart.totals, volume_chart.scale) == (
        {"received": 9_000_100},
        ["100k", "50k", "0"],
    )
    last_bar = charts.build_classification_chart(hours, charts.PERIODS["7d"], now).bars[-1]
    assert last_bar.segments == [("paid", 10, 90), ("underpayment", 8, 2)]
