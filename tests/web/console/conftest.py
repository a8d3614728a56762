import pytest
from playwright.async_api import async_playwright

from tests.programs import find_program_or_skip
from tests.web.console.console_client import ConsoleClient
from tests.web.console.sample_data import create_sample_data

CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
async def page(harness):
    """A signed-in browser page. A page error or a request to another origin fails the test."""
    chromium = find_program_or_skip("chromium", "chromium-browser", "google-chrome")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=chromium, args=CHROMIUM_OFFLINE_FLAGS
        )
        browser_page = await browser.new_page(
            base_url=harness.url, viewport={"width": 1360, "height": 900}
        )
        page_errors, request_urls = [], []
        browser_page.on("pageerror", page_errors.append)
        browser_page.on(
            "console", lambda line: "Security Policy" in line.text and page_errors.append(line.text)
        )
        browser_page.on("request", lambda request: request_urls.append(request.url))
        await browser_page.goto("/console")
        await browser_page.get_by_label("API key").fill(await harness.create_api_key("operator"))
        await browser_page.get_by_role("button", name="Sign in").click()
        await browser_page.get_by_role("button", name="Sign out").wait_for()
        yield browser_page
        await browser.close()
    assert page_errors == []
    assert [url for url in request_urls if not url.startswith((harness.url, "data:"))] == []


@pytest.fixture
async def console_client(harness):
    return await ConsoleClient(harness).sign_in(await harness.create_api_key("operator"))


@pytest.fixture
async def sample_data(harness, stripe, receiver):
    return await create_sample_data(harness, stripe, receiver)
