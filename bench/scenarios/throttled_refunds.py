"""Four workers send 2,000 refunds to a provider that allows 25 requests a second."""

import time
from collections import Counter

from aiohttp import web

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.settlement import build_order_request, create_orders, settle_payments
from bench.harness.support import assert_equal, wait_until
from bench.scenarios.refunds import SlowRefundProvider, request_refunds

REFUND_COUNT = 2000
SINGLE_REFUND_COUNT = 10
RATE_LIMIT_PER_SECOND = 25
WORKER_COUNT = 4


class ThrottlingProvider(SlowRefundProvider):
    """A token bucket of one second's capacity, for all operations together."""

    def __init__(self):
        super().__init__()
        self.request_count = self.throttled_count = 0
        self.refund_counts, self.refunded_at = Counter(), {}
        self._tokens, self._refilled_at = 0, 0

    def create_application(self):
        app = super().create_application()
        app.router.add_post("/v1/checkout/sessions", self.handle_create_checkout)
        app.middlewares.append(self.limit_rate)
        return app

    @web.middleware
    async def limit_rate(self, request, handler):
        now = time.perf_counter()
        refill = RATE_LIMIT_PER_SECOND * (now - self._refilled_at)
        self._tokens, self._refilled_at = min(RATE_LIMIT_PER_SECOND, self._tokens + refill), now
        self.request_count += 1
        if self._tokens < 1:
            self.throttled_count += 1
            await self.simulate_latency()
            error = {"error": {"type": "rate_limit_error"}}
            return web.json_response(error, status=429, headers={"Retry-After": "1"})
        self._tokens -= 1
        return await handler(request)

    async def handle_create_refund(self, request):
        reference = (await request.post())["payment_intent"]
        self.refund_counts[reference] += 1
        self.refunded_at[reference] = time.perf_counter()
        return await super().handle_create_refund(request)

    async def handle_create_checkout(self, request):
        await self.simulate_latency()
        session_id = f"cs_{request.headers['Idempotency-Key']}"
        url = f"http://127.0.0.1:{self.port}/pay/{session_id}"
        return web.json_response({"id": session_id, "url": url})


def create_checkout(app):
    """Raise unless the checkout succeeds."""
    (order,) = app.send_requests([build_order_request(app, "shopper", 500)]).parse_bodies()
    app.call_api("POST", f"/orders/{order['id']}/payments", {"provider": stripe.PROVIDER})


def measure_single_refund_seconds(app, provider, payment):
    started_at = request_refunds(app, [payment]).started_at
    wait_until(lambda: payment.reference in provider.refunded_at, "a single refund to be sent")
    return provider.refunded_at[payment.reference] - started_at


def measure_scenario(run):
    with ThrottlingProvider().run_server() as provider, run_installation(with_worker=False) as app:
        app.configure_stripe(f"http://127.0.0.1:{provider.port}")
        app.start_worker("--processes", str(WORKER_COUNT))
        wait_until(
            lambda: len(app.call_api("GET", "/status")["workers"]) == WORKER_COUNT,
            "the workers to start",
            interval_seconds=0.5,
        )
        payments = run.build_payments(REFUND_COUNT)
        single_payments = run.build_payments(SINGLE_REFUND_COUNT, first_number=10**7)
        settle_payments(app, create_orders(app, payments + single_payments))

        # As single requests, which is the harder case: nothing marks them as bulk work.
        started_at = request_refunds(app, payments).started_at
        single_refund_seconds = []
        for index, payment in enumerate(single_payments):
            threshold = len(payments) * index / len(single_payments)
            wait_until(lambda count=threshold: provider.call_count >= count, "refunds to be sent")
            single_refund_seconds.append(measure_single_refund_seconds(app, provider, payment))
            create_checkout(app)
            create_checkout(app)
        expected_counts = Counter(payment.reference for payment in payments + single_payments)
        wait_until(lambda: provider.call_count >= len(expected_counts), "all refunds to be sent")
        count_open_sql = "SELECT count(*) FROM refunds WHERE status <> 'succeeded'"
        wait_until(lambda: not app.execute_sql(count_open_sql), "the refunds to succeed")
        elapsed_seconds = time.perf_counter() - started_at
        assert_equal("refunds per payment", provider.refund_counts, expected_counts)
    yield Measurement("all refunds paid", elapsed_seconds, "s", upper_limit=95)
    throttled_percent = 100 * provider.throttled_count / provider.request_count
    yield Measurement("requests that got 429", throttled_percent, "%", upper_limit=5)
    yield Measurement("slowest single refund sent", max(single_refund_seconds), "s", upper_limit=2)
