"""The console in headless Chromium."""

from playwright.async_api import expect

from tests.web.console.sample_data import HTML_INJECTION_TEXT, create_sample_data


async def submit_search(page, text):
    await page.keyboard.press("/")
    await page.keyboard.insert_text(text)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")


async def confirm_action(page, label, **field_values):
    await page.get_by_role("button", name=f"{label}…").click()
    dialog = page.get_by_role("dialog")
    for field, text in field_values.items():
        await dialog.get_by_label(field).fill(text)
    async with page.expect_navigation():
        await dialog.get_by_role("button", name=label).click()


async def test_an_operator_resolves_an_underpayment_refunds_and_replays(harness, stripe, page):
    await harness.pay_order(stripe, await harness.create_order(4900), 4500)
    payment = await harness.pay_order(stripe, await harness.create_order(1250, currency="KWD"))

    await page.reload()
    await expect(page.get_by_text("1 open case, with 45.00 EUR unapplied")).to_be_visible()
    await confirm_action(page, "Credit to wallet", Note="She will top up the rest")
    await expect(page.get_by_role("status")).to_have_text("The wallet was credited.")
    assert (await harness.get_wallet())["balance_minor"] == 4500
    assert await harness.list_resources("/cases?status=open") == []

    await submit_search(page, payment["provider_reference"])
    covered_button_box = await page.get_by_role("button", name="Reconcile").bounding_box()
    await page.get_by_role("button", name="Refund…").click()
    await page.mouse.click(
        covered_button_box["x"] + 5, covered_button_box["y"] + 5
    )  # only closes the dialog
    await confirm_action(page, "Refund", Amount="0,25", Reason="A broken cup")
    await harness.drain_queues()
    assert [refund.amount_minor for refund in stripe.refunds.values()] == [250]

    async with page.expect_navigation():
        await page.get_by_role("button", name="Replay").first.click()
    await harness.drain_queues()
    await page.reload()
    await expect(page.locator(".timeline")).to_contain_text("Duplicate")
    assert (await harness.get_balances("KWD"))["provider_clearing"] == 1000

    audit_actions = [
        record["action"] for record in await harness.list_resources("/audit/interventions")
    ]
    assert audit_actions == [
        "replay_webhook",
        "refund_payment",
        "resolve_case",
        "sign_in",
        "put_provider",
    ]


async def test_tables_do_not_overflow_on_desktop_and_cards_stack_on_mobile(sample_data, page):
    await page.set_viewport_size({"width": 1280, "height": 720})
    await page.goto(f"/console/payments/{sample_data.paid_payment['id']}")
    overflow_script = "tables => tables.map(table => table.scrollWidth - table.clientWidth)"
    assert set(await page.locator(".scroll").evaluate_all(overflow_script)) == {0}

    await page.set_viewport_size({"width": 390, "height": 720})
    await page.goto("/console/")
    offset_script = "cards => cards.map(card => card.offsetLeft)"
    first_offset, second_offset = await page.locator(".halves > .card").evaluate_all(offset_script)
    assert first_offset == second_offset


async def test_markup_in_user_input_is_escaped(harness, stripe, receiver, page):
    sample_data = await create_sample_data(
        harness, stripe, receiver, customer=HTML_INJECTION_TEXT, text=HTML_INJECTION_TEXT
    )
    await submit_search(page, HTML_INJECTION_TEXT)
    await expect(page.get_by_role("heading", level=1)).to_have_text(HTML_INJECTION_TEXT)
    await submit_search(page, sample_data.paid_payment["id"])
    await confirm_action(page, "Refund", Amount="many", Reason=HTML_INJECTION_TEXT)
    await expect(page.get_by_label("Reason")).to_have_value(HTML_INJECTION_TEXT)
    await expect(page.locator(".about")).to_contain_text(HTML_INJECTION_TEXT)
    await expect(page.locator("marquee")).to_have_count(0)
