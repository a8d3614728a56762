"""The order in which jobs use a rate limit: new single jobs, then a backlog, then bulk work."""

import random
from datetime import datetime, timedelta

from ledgerhook.processor.infrastructure.queues.jobs import BULK_SUFFIX, Job
from ledgerhook.processor.infrastructure.queues.queue import QUEUES, Queue
from ledgerhook.processor.infrastructure.rate_limits.bucket import Priority
from ledgerhook.processor.infrastructure.rate_limits.limiter import Caller

_BACKLOG_AGE = timedelta(seconds=2)
_NEWEST_CLAIM_SHARE = 0.8


def build_caller(job: Job, now: datetime) -> Caller:
    priority = Priority.JOB
    if job.lane.endswith(BULK_SUFFIX):
        priority = Priority.BULK
    elif job.unfinished_since and now - job.unfinished_since > _BACKLOG_AGE:
        priority = Priority.BACKLOG
    return Caller(priority, (job.queue, job.lane) if QUEUES[job.queue].dependency_type else None)


def select_throttled_claim_query(queue: Queue, partition: str) -> str:
    """Claim a provider's backlog from both ends, so that a new job does not wait for all of it."""
    has_single_jobs = queue.dependency_type == "provider" and not partition.endswith(BULK_SUFFIX)
    return (
        "claim_newest_jobs"
        if has_single_jobs and random.random() < _NEWEST_CLAIM_SHARE
        else "claim_jobs"
    )
