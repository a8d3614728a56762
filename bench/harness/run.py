"""One pass over the scenarios: its scale, and the two baselines for ratios."""

from functools import cached_property

from bench.harness import peer, stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Baseline
from bench.harness.settlement import (
    build_warm_up_payments,
    create_orders,
    run_warm_up,
    settle_payments,
)

PLAIN_EVENT_COUNT = 50_000
CUSTOMER_COUNT = 20_000
DATABASE_SIZE_SQL = "SELECT pg_database_size(current_database())"


class BenchmarkRun:
    """Each baseline is measured on first access, so read it while no other installation runs."""

    def __init__(self, scale=1.0, *, include_peer=True):
        self.scale = scale
        self.include_peer = include_peer

    def scale_count(self, count):
        return max(1, round(count * self.scale))

    def build_payments(self, count=PLAIN_EVENT_COUNT, *, first_number=0):
        """Return `count` payments, scaled, distributed over the scaled `CUSTOMER_COUNT`."""
        return stripe.build_payments(
            self.scale_count(count),
            customer_count=self.scale_count(CUSTOMER_COUNT),
            first_number=first_number,
        )

    @cached_property
    def plain_settlement(self):
        with run_installation() as app:
            run_warm_up(app, self)
            initial_bytes = app.execute_sql(DATABASE_SIZE_SQL)
            settlement = settle_payments(app, create_orders(app, self.build_payments()))
            growth_bytes = app.execute_sql(DATABASE_SIZE_SQL) - initial_bytes
            self.plain_bytes_per_payment = growth_bytes / settlement.event_count
            return settlement

    @cached_property
    def peer_result(self):
        return peer.measure_peer(build_warm_up_payments(self), self.build_payments())

    @property
    def plain_baseline(self):
        """Ledgerhook's settled events per second."""
        return Baseline("plain", self.plain_settlement.rate_per_second)

    @property
    def peer_baseline(self):
        """The peer's stored events per second, or None if `include_peer` is false."""
        return Baseline("P", self.peer_result[0].rate_per_second) if self.include_peer else None

    def get_peer_target(self, multiple):
        """Return `Measurement` arguments for a target of `multiple` times the peer's rate."""
        return {"baseline": self.peer_baseline, "minimum": multiple} if self.include_peer else {}
