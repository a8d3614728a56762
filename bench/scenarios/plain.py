"""50,000 signed Stripe events of 2 KB settle distinct orders of 20,000 customers."""

from bench.harness.measurements import Measurement, get_percentile_ms


def measure_scenario(run):
    settlement = run.plain_settlement
    responses = settlement.responses
    yield Measurement("settled", settlement.rate_per_second, "/s", **run.get_peer_target(2))
    yield Measurement("acknowledged", responses.rate_per_second, "/s")
    for percent in (50, 99):
        yield Measurement(
            f"response, p{percent}", get_percentile_ms(responses.latencies_seconds, percent), "ms"
        )
    yield from settlement.usage.get_cpu_measurements(settlement.event_count)
    yield from settlement.usage.get_memory_measurements("server", "worker")
    yield Measurement("stored per order and payment", run.plain_bytes_per_payment, "bytes")
