import asyncio
import json

import pytest
import stripe as stripe_sdk
from aiohttp import web
from aiohttp.test_utils import TestServer

from bench.harness import stripe
from bench.harness.load import BenchmarkError, LoadGenerator, render_request
from bench.harness.measurements import Baseline, Measurement, format_cells, get_percentile_ms


@pytest.fixture
async def port():
    async def echo_request(request):
        body = await request.read()
        await asyncio.sleep(float(request.query.get("delay", 0)))
        return web.Response(body=body, status=int(request.query.get("status", 200)))

    app = web.Application()
    app.router.add_post("/", echo_request)
    async with TestServer(app) as server:
        yield server.port


async def test_each_request_gets_its_own_complete_response(port):
    bodies = [str(number).encode() * 10 ** (number % 6) for number in range(60)]
    responses = await LoadGenerator(
        port, [render_request("POST", "/", body) for body in bodies], connection_count=8
    ).generate_load()
    assert responses.bodies == bodies


async def test_rejected_request_raises_instead_of_reporting_a_rate(port):
    requests = [render_request("POST", "/"), render_request("POST", "/?status=503", b"unavailable")]
    with pytest.raises(BenchmarkError, match="returned 503: unavailable"):
        await LoadGenerator(port, requests).generate_load()


async def test_fixed_rate_latency_includes_queueing_behind_a_slow_response(port):
    requests = [render_request("POST", "/?delay=0.2"), render_request("POST", "/")]
    responses = await LoadGenerator(
        port, requests, connection_count=1, rate_per_second=100
    ).generate_load()
    assert responses.latencies_seconds[1] > 0.15


@pytest.mark.parametrize("body_bytes", [2048, 8192])
def test_events_have_the_requested_size_and_a_valid_stripe_signature(body_bytes):
    [payment] = stripe.build_payments(1, customer_count=1)
    header_block, _, body = (
        stripe.build_succeeded_webhook(payment, body_bytes).decode().partition("\r\n\r\n")
    )
    headers = dict(line.split(": ") for line in header_block.splitlines()[1:])
    verify_header = stripe_sdk.WebhookSignature.verify_header
    assert verify_header(body, headers["Stripe-Signature"], stripe.WEBHOOK_SECRET, tolerance=300)
    assert json.loads(body)["data"]["object"]["amount_received"] == payment.amount_minor
    assert len(body) == pytest.approx(body_bytes, rel=0.02)


def test_target_is_compared_with_the_median_of_per_run_ratios():
    def build_measurements(*rate_pairs):
        return [
            Measurement("rate", rate, "/s", Baseline("P", peer_rate), 2)
            for rate, peer_rate in rate_pairs
        ]

    assert format_cells(build_measurements((400, 100), (500, 300), (380, 200)))[2:] == (
        "1.90 x P",
        ">= 2 x P",
        "MISSED",
    )
    assert format_cells(build_measurements((400, 200)))[-1] == "met"
    assert format_cells([Measurement("latency", 100, "ms", upper_limit=100)])[-1] == "MISSED"


def test_percentile_uses_the_nearest_rank():
    assert get_percentile_ms(list(range(200, 0, -1)), 99) == 198_000
