"""One trace follows a request or a webhook through its job and calls to the delivered event."""

import os
import re
import sys

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from ledgerhook.processor.operations.tracing import setup
from tests.fakes.base import Fault
from tests.harness import build_environment
from tests.money_movement.support import create_refund
from tests.operations.support import run_subprocess
from tests.support import create_stripe_payment

TRACE_ID, SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{SPAN_ID}-01"


@pytest.fixture
async def harness(harness_factory, monkeypatch):
    exporters = []

    def create_exporters():
        exporters[:] = [InMemorySpanExporter()]  # migrating the template shuts one down
        return exporters

    with monkeypatch.context() as patch:
        patch.setattr(setup, "create_exporters", create_exporters)
        harness = await harness_factory()
    (exporter,) = exporters

    def take_spans():
        harness.db.tracer.provider.force_flush()
        spans = exporter.get_finished_spans()
        exporter.clear()
        return spans

    harness.take_spans = take_spans
    return harness


def list_span_paths(spans):
    """Return for each leaf span the names from its root to itself."""
    spans_by_id = {span.context.span_id: span for span in spans}

    def get_path(span):
        parent = span.parent and spans_by_id.get(span.parent.span_id)
        return f"{get_path(parent)} > {span.name}" if parent else span.name

    parent_ids = {span.parent.span_id for span in spans if span.parent}
    return sorted(get_path(span) for span in spans if span.context.span_id not in parent_ids)


def get_trace_id(span):
    return f"{span.context.trace_id:032x}"


async def test_request_trace_reaches_the_provider_call_and_the_delivery(harness, stripe, receiver):
    payment = await harness.pay_order(stripe, await harness.create_order())
    await receiver.register_endpoint(harness, event_types=["refund.succeeded", "wallet.*"])
    await harness.drain_queues()
    harness.take_spans()
    stripe.inject_fault(Fault.ERROR, operation="refund")
    harness.http.headers.update(traceparent=TRACEPARENT, baggage="email=ann")
    await create_refund(harness, payment)
    await harness.drain_queues()
    harness.advance_clock(seconds=5)
    await harness.drain_queues()

    spans = harness.take_spans()
    job_path = "POST /v1/admin/payments/{payment_id}/refunds > process refunds"
    assert list_span_paths(spans) == [
        f"{job_path} > GET",
        f"{job_path} > POST",
        f"{job_path} > POST",
        f"{job_path} > process deliveries > POST",
    ]
    assert set(map(get_trace_id, spans)) == {TRACE_ID}
    assert f"{spans[0].parent.span_id:016x}" == SPAN_ID
    failed_spans = [span for span in spans if span.status.status_code == StatusCode.ERROR]
    assert [span.name for span in failed_spans] == ["POST", "process refunds"]
    ((_, headers, _),) = receiver.requests
    assert headers["traceparent"] == f"00-{TRACE_ID}-{spans[-2].context.span_id:016x}-01"
    assert "baggage" not in headers

    harness.http.headers["traceparent"] = TRACEPARENT.removesuffix("01") + "00"  # not sampled
    await harness.credit_wallet(100)
    await harness.drain_queues()
    assert harness.take_spans() == ()
    assert receiver.requests[1][1]["traceparent"].startswith(f"00-{TRACE_ID}-")

    assert await harness.run_maintenance_tasks("purge_trace_contexts") == {
        "purge_trace_contexts": 0
    }
    harness.advance_clock(days=5)
    await harness.run_maintenance_tasks("purge_trace_contexts")
    assert await harness.count_rows("trace_contexts") == 0


async def test_each_webhook_starts_a_trace_and_a_batch_links_them(harness, stripe, receiver):
    deliveries = [
        (await create_stripe_payment(harness, stripe, customer_id=customer_id))[2][0]
        for customer_id in ("ann", "bob")
    ]
    await receiver.register_endpoint(harness, event_types=["order.paid"], fulfills=True)
    await harness.drain_queues()
    harness.take_spans()
    harness.http.headers["traceparent"] = TRACEPARENT
    await harness.post_webhooks(*deliveries)
    await harness.drain_queues()

    spans = harness.take_spans()
    job_path = "POST /v1/webhooks/{provider} > process webhooks"
    assert [path for path in list_span_paths(spans) if not path.startswith("batch")] == [
        *[f"{job_path} > process deliveries > POST"] * 2,
        *[f"{job_path} > process fulfillment > POST"] * 2,
    ]
    job_spans = [span for span in spans if span.name == "process webhooks"]
    trace_ids = set(map(get_trace_id, job_spans))
    assert len(trace_ids - {TRACE_ID}) == 2
    assert {headers["traceparent"][3:35] for _, headers, _ in receiver.requests} == trace_ids
    (batch_span,) = (span for span in spans if span.name == "batch webhooks")
    assert [link.context for link in batch_span.links] == [span.context for span in job_spans]
    assert [span.links[0].context for span in job_spans] == [batch_span.context] * 2


async def test_deferred_job_has_no_span_and_bulk_job_links_to_its_request(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order())
    await harness.post("/providers/stripe/pause", {})
    await harness.post("/refund-batches", {"reason": "a", "items": [{"payment_id": payment["id"]}]})
    request_span = harness.take_spans()[-1]
    await harness.drain_queues("refund_batches")
    harness.take_spans()
    await harness.drain_queues("refunds")
    assert harness.take_spans() == ()

    await harness.post("/providers/stripe/resume", {})
    harness.advance_clock(seconds=10)
    await harness.drain_queues()
    (job_span,) = (span for span in harness.take_spans() if span.name == "process refunds")
    assert job_span.parent is None
    assert [link.context.trace_id for link in job_span.links] == [request_span.context.trace_id]


@pytest.mark.parametrize(
    ("variables", "expected_names"),
    [
        ({"SERVICE_NAME": "payments"}, []),
        ({"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}, ["otlp_proto_http"]),
        ({"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "TRACES_EXPORTER": "none"}, []),
        ({"TRACES_EXPORTER": "console", "SDK_DISABLED": "True"}, []),
        (
            {"TRACES_EXPORTER": "otlp, console", "EXPORTER_OTLP_PROTOCOL": "grpc"},
            ["otlp_proto_grpc", "console"],
        ),
    ],
)
def test_standard_variables_select_the_exporters(monkeypatch, variables, expected_names):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert setup.list_exporter_names() == expected_names


async def test_nothing_is_imported_or_stored_without_an_exporter(harness_factory):
    harness = await harness_factory()
    await harness.create_order()
    assert await harness.count_rows("trace_contexts") == 0
    exit_code, output = await run_subprocess(
        *(sys.executable, "-X", "importtime", "-m", "ledgerhook", "keys", "list"),
        env=os.environ | build_environment(harness.db.settings) | {"OTEL_TRACES_EXPORTER": "none"},
    )
    assert exit_code == 0 and "tracing.setup" in output
    # redis-py imports OpenTelemetry's metrics by itself, if they are installed.
    assert not re.search(r"tracing\.tracer|opentelemetry\.(sdk\.trace|exporter)", output)
