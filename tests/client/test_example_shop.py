from aiohttp.test_utils import TestServer

from examples.shop import Shop
from ledgerhook.client import Ledgerhook


async def test_the_example_shop_sells_delivers_and_refunds(harness):
    await harness.put("/providers/sandbox", {"kind": "sandbox"})

    async def fetch_page(method, url, **form):
        async with harness.http.request(method, url, data=form or None) as response:
            assert response.ok
            await harness.drain_queues()
            return response.url, await response.text()

    async with Ledgerhook(harness.url, harness.api_key) as client:
        example_shop = Shop(client)
        async with TestServer(example_shop.app, host="127.0.0.1") as server:
            await example_shop.subscribe(str(server.make_url("")))
            checkout_url, _ = await fetch_page("POST", f"{example_shop.url}/buy", key="one click")
            assert (await fetch_page("POST", f"{example_shop.url}/buy", key="one click"))[
                0
            ] == checkout_url
            await fetch_page("POST", checkout_url, pay="exact")
            order_url = checkout_url.query["return_url"]
            _, page = await fetch_page("GET", order_url)
            assert "is fulfilled" in page and "Download code" in page

            await fetch_page("POST", f"{order_url}/refund")
            _, page = await fetch_page("GET", order_url)
            assert "is refunded" in page and "Download code" not in page
    assert await harness.get_balances() == {}
