"""The CPU time and memory that each tier uses during a `with` block."""

import threading
import time
from contextlib import suppress

import psutil

from bench.harness.measurements import Measurement

SAMPLE_INTERVAL_SECONDS = 0.2


class ResourceUsage:
    """`pids_by_tier` maps a tier name to a process id. Descendant processes are included."""

    def __init__(self, pids_by_tier):
        self._processes_by_tier = {name: psutil.Process(pid) for name, pid in pids_by_tier.items()}
        self._stop_event = threading.Event()
        self._sampler_thread = threading.Thread(target=self._sample_memory, daemon=True)
        self.peak_rss_mb = dict.fromkeys(pids_by_tier, 0.0)

    def __enter__(self):
        self._initial_cpu_seconds = self._read_cpu_seconds()
        self._started_at = time.perf_counter()
        self._sampler_thread.start()
        return self

    def __exit__(self, *_):
        self.elapsed_seconds = time.perf_counter() - self._started_at
        final_cpu_seconds = self._read_cpu_seconds()
        self.cpu_seconds = {
            name: final_cpu_seconds[name] - self._initial_cpu_seconds[name]
            for name in final_cpu_seconds
        }
        self._stop_event.set()
        self._sampler_thread.join()

    def get_cpu_measurements(self, event_count):
        for name, seconds in self.cpu_seconds.items():
            yield Measurement(f"CPU per event, {name}", seconds / event_count * 1e6, "µs")

    def get_memory_measurements(self, *names, upper_limit=None):
        for name in names:
            yield Measurement(
                f"largest process, {name}", self.peak_rss_mb[name], "MB", upper_limit=upper_limit
            )

    def _read_cpu_seconds(self):
        totals = dict.fromkeys(self._processes_by_tier, 0.0)
        for name, process in self._list_processes():
            with suppress(psutil.NoSuchProcess):
                # Fields 0 to 3: user and system time of the process and its exited children.
                totals[name] += sum(process.cpu_times()[:4])
        return totals | {"load generator": time.process_time()}

    def _sample_memory(self):
        processes = self._list_processes()
        while True:
            for name, process in processes:
                with suppress(psutil.NoSuchProcess):
                    rss_mb = process.memory_info().rss / 1e6
                    self.peak_rss_mb[name] = max(self.peak_rss_mb[name], rss_mb)
            if self._stop_event.wait(SAMPLE_INTERVAL_SECONDS):
                return

    def _list_processes(self):
        processes = []
        for name, root_process in self._processes_by_tier.items():
            with suppress(psutil.NoSuchProcess):
                processes += [
                    (name, process)
                    for process in (root_process, *root_process.children(recursive=True))
                ]
        return processes
