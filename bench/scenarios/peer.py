"""The plain scenario's events, stored by @supabase/stripe-sync-engine: the rate P."""

from bench.harness.measurements import Measurement, get_percentile_ms


def measure_scenario(run):
    if not run.include_peer:
        return
    responses, usage = run.peer_result
    yield Measurement("stored (P)", responses.rate_per_second, "/s")
    yield Measurement("response, p99", get_percentile_ms(responses.latencies_seconds, 99), "ms")
    yield from usage.get_cpu_measurements(len(responses.bodies))
    yield from usage.get_memory_measurements("Node")
