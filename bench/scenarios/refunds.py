"""Refunds through a provider with 200 ms latency, then settlement while it is unresponsive."""

import asyncio
import threading
import time
from contextlib import contextmanager

import uvloop
from aiohttp import web

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.settlement import create_orders, run_warm_up, settle_payments
from bench.harness.support import assert_equal, find_free_port, wait_until

REFUND_COUNT = 3000
BLOCKED_REFUND_COUNT = 1000
EVENT_COUNT = 30_000
PROVIDER_LATENCY_SECONDS = 0.2


class SlowRefundProvider:
    def __init__(self):
        self.port = find_free_port()
        self.delay_seconds = PROVIDER_LATENCY_SECONDS
        self.call_count = 0

    async def simulate_latency(self):
        await asyncio.sleep(self.delay_seconds)

    async def handle_create_refund(self, request):
        form = await request.post()
        self.call_count += 1
        await self.simulate_latency()
        return web.json_response(
            {
                "id": f"re_{request.headers['Idempotency-Key']}",
                "amount": int(form.get("amount", 0)),
                "currency": stripe.CURRENCY,
                "status": "succeeded",
                "payment_intent": form["payment_intent"],
            }
        )

    async def handle_list(self, _request):
        """Return an empty page, without which a hold after a suspected restore never ends."""
        await self.simulate_latency()
        return web.json_response({"object": "list", "data": [], "has_more": False})

    def create_application(self):
        app = web.Application()
        app.router.add_post("/v1/refunds", self.handle_create_refund)
        app.router.add_get("/v1/{collection}", self.handle_list)
        return app

    @contextmanager
    def run_server(self):
        app, loop = self.create_application(), uvloop.new_event_loop()
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", self.port).start())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield self
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def request_refunds(app, payments):
    body = {"reason": "a benchmark"}
    return app.send_requests(
        [
            app.build_request("POST", f"/payments/{payment.payment_id}/refunds", body)
            for payment in payments
        ]
    )


def measure_scenario(run):
    plain_baseline = run.plain_baseline
    with SlowRefundProvider().run_server() as provider, run_installation() as app:
        app.configure_stripe(f"http://127.0.0.1:{provider.port}")
        run_warm_up(app, run)
        refunded_payments = run.build_payments(REFUND_COUNT, first_number=10**7)
        blocked_payments = run.build_payments(BLOCKED_REFUND_COUNT, first_number=2 * 10**7)
        settle_payments(app, create_orders(app, refunded_payments + blocked_payments))
        pending_payments = create_orders(app, run.build_payments(EVENT_COUNT))

        started_at = request_refunds(app, refunded_payments).started_at
        count_succeeded_sql = "SELECT count(*) FROM refunds WHERE status = 'succeeded'"
        wait_until(
            lambda: app.execute_sql(count_succeeded_sql) == len(refunded_payments),
            "the refunds to succeed",
        )
        refunds_per_second = len(refunded_payments) / (time.perf_counter() - started_at)
        assert_equal("calls to the provider", provider.call_count, len(refunded_payments))

        provider.delay_seconds = 3600
        request_refunds(app, blocked_payments)
        settlement = settle_payments(app, pending_payments)
        assert_equal(
            "refunds that succeeded", app.execute_sql(count_succeeded_sql), len(refunded_payments)
        )
    yield Measurement("refunded, 200 ms a call", refunds_per_second, "/s", minimum=200)
    yield Measurement(
        "settled, provider unresponsive",
        settlement.rate_per_second,
        "/s",
        baseline=plain_baseline,
        minimum=0.8,
    )
