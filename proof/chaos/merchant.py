"""The simulated merchant: an admin API client, and the service that receives events."""

import asyncio
import itertools
import json
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

from aiohttp import web

from bench.harness.load import render_request
from proof.chaos.http_client import RETRY_TIMEOUT_SECONDS, CheckFailure, retry_until_timeout

FULFILLMENT_REQUESTED, ORDER_PAID = "fulfillment.requested", "order.paid"
MAX_CONCURRENT_CALLS = 64


class AdminApiClient:
    def __init__(self, http_client, api_key):
        self._http_client, self._api_key = http_client, api_key
        self._call_counter = itertools.count()
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_CALLS)

    async def call_api(
        self,
        method,
        path,
        body=b"",
        *,
        allowed_error_codes=(),
        send_twice=False,
        idempotency_key=None,
    ):
        """Retry with one idempotency key until there is a response, and return its JSON body.

        Return None for an error in `allowed_error_codes`. `send_twice` sends the request twice
        concurrently, like a client that retries too early.
        """
        headers = {
            "Authorization": f"Bearer {self._api_key}",
            "Idempotency-Key": idempotency_key or f"call-{next(self._call_counter)}",
        }
        request = render_request(method, f"/v1/admin{path}", body, headers)
        attempts = (
            self._send_with_retries(request, f"{method} {path}", allowed_error_codes)
            for _ in range(1 + send_twice)
        )
        first_response, *other_responses = (
            await asyncio.gather(*attempts) if send_twice else [await next(attempts)]
        )
        if any(
            (response or {}).get("id") != (first_response or {}).get("id")
            for response in other_responses
        ):
            raise CheckFailure(
                f"{method} {path} returned two responses for one idempotency key: "
                f"{first_response} and {other_responses[0]}"
            )
        return first_response

    async def _send_with_retries(self, request, description, allowed_error_codes):
        async for _ in retry_until_timeout(f"a response to {description}"):
            async with self._semaphore:
                status, body = await self._http_client.send_request(request)
            if status is None:
                continue
            response = json.loads(body)
            if status < 300:
                return response
            if response["code"] in allowed_error_codes:
                return None
            if status not in (429, 503):
                raise CheckFailure(f"{description} returned {status}: {response}")
        return None

    async def post_request(self, path, body=None, **options):
        return await self.call_api("POST", path, body or {}, **options)

    async def poll_until(self, path, predicate, **retry_options):
        """Poll `path` with GET and return the first response that satisfies `predicate`."""
        await asyncio.sleep(0.3)
        async for _ in retry_until_timeout(
            f"{path} to reach the expected state", initial_interval_seconds=0.4, **retry_options
        ):
            if predicate(response := await self.call_api("GET", path)):
                return response
        return None


def _identify_purchase(order):
    """Return what identifies a purchase even if a restore gives its order another id."""
    if order["operation"] == "renewal":  # a run renews each subscription at most once
        return f"the renewal of {order['entitlement_id']}"
    return order["metadata"].get("purchase", order["id"])


class MerchantService:
    """Records every event. While `failure_mode` is set, it then returns 500 or hangs."""

    def __init__(self):
        self.received_event_ids = {
            FULFILLMENT_REQUESTED: defaultdict(set),
            ORDER_PAID: defaultdict(set),
        }
        """Event ids by event type and order id."""
        self.shipments = defaultdict(set)
        """The fulfillment ids of each purchase. The service ships once per id."""
        self.failure_mode = None
        self.failure_counts = Counter()
        self._fulfillment_events = defaultdict(asyncio.Event)

    async def handle_event(self, request):
        event = json.loads(await request.read())
        order_id = event["subject_id"]
        self.received_event_ids[event["type"]][order_id].add(event["id"])
        if event["type"] == FULFILLMENT_REQUESTED:
            self.shipments[_identify_purchase(event["data"]["order"])].add(event["id"])
            self._fulfillment_events[order_id].set()
        if not (failure_mode := self.failure_mode):
            return web.Response(status=204)
        self.failure_counts[failure_mode] += 1
        if failure_mode == "hang":
            await asyncio.sleep(1.5)
            if request.transport:
                request.transport.abort()
        return web.Response(status=500)

    async def wait_for_fulfillment(self, order_id):
        try:
            async with asyncio.timeout(RETRY_TIMEOUT_SECONDS):
                await self._fulfillment_events[order_id].wait()
        except TimeoutError:
            raise CheckFailure(f"no {FULFILLMENT_REQUESTED} event for {order_id}") from None


@asynccontextmanager
async def run_merchant_service():
    service = MerchantService()
    runner = web.ServerRunner(
        web.Server(service.handle_event, access_log=None), shutdown_timeout=0.1
    )
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    service.url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
    try:
        yield service
    finally:
        await runner.cleanup()
