"""CPU usage of an idle server and worker over one full maintenance cycle."""

import time

from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.settlement import run_warm_up

IDLE_SECONDS = 60


def measure_scenario(run):
    with run_installation() as app:
        run_warm_up(app, run)
        time.sleep(2)
        with app.track_usage() as usage:
            time.sleep(max(3, IDLE_SECONDS * run.scale))
    cpu_percent = {
        name: cpu_seconds / usage.elapsed_seconds * 100
        for name, cpu_seconds in usage.cpu_seconds.items()
    }
    yield Measurement(
        "server and worker",
        cpu_percent["server"] + cpu_percent["worker"],
        "% of a core",
        upper_limit=3,
    )
    yield Measurement(
        "PostgreSQL and Redis", cpu_percent["PostgreSQL"] + cpu_percent["Redis"], "% of a core"
    )
