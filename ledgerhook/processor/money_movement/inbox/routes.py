"""Routes for stored webhooks. Bodies can contain contact data, so no route returns one."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import (
    CaseInsensitive,
    Name,
    Page,
    Reference,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id, enqueue_job
from ledgerhook.processor.money_movement.cases.lifecycle import resolve_case_if_open
from ledgerhook.processor.money_movement.inbox.rows import QUEUE, Webhook

WebhookStatus = Literal["pending", "processed", "ignored", "unmatched", "parked"]

_JOB_SUBJECTS_SQL = "SELECT subject_id FROM jobs WHERE queue = 'webhooks'"
_NO_JOB_CONDITION = "NOT EXISTS (SELECT FROM jobs WHERE id = 'webhooks:' || t.id)"
_STATUS_CONDITIONS: dict[WebhookStatus, str] = {
    "pending": f"t.id IN ({_JOB_SUBJECTS_SQL} AND due_at IS NOT NULL AND waits_for IS NULL)",
    "unmatched": f"t.id IN ({_JOB_SUBJECTS_SQL} AND waits_for IS NOT NULL)",
    "parked": f"t.id IN ({_JOB_SUBJECTS_SQL} AND due_at IS NULL)",
    "ignored": f"t.ignored_reason IS NOT NULL AND {_NO_JOB_CONDITION}",
    "processed": f"t.ignored_reason IS NULL AND {_NO_JOB_CONDITION}",
}


class WebhookView(View):
    id: str
    provider: str
    provider_event_id: str
    type: str
    status: WebhookStatus
    reason: str | None = Field(description="Why it was ignored, parked or last retried.")
    provider_reference: str | None = Field(description="The payment that it is waiting for.")
    attempts: int
    received_at: datetime
    retain_until: datetime

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Webhook) -> Self:
        job = uow.get(Job, build_job_id(QUEUE, row.id))
        if job is None:
            status, reason = "ignored" if row.ignored_reason else "processed", row.ignored_reason
            return cls.from_row(
                row, status=status, reason=reason, attempts=0, provider_reference=None
            )
        return cls.from_row(
            row,
            status="parked" if job.due_at is None else "unmatched" if job.waits_for else "pending",
            reason=job.reason,
            attempts=job.attempts,
            provider_reference=(job.waits_for or "").partition(":")[2] or None,
        )


class WebhookQuery(DatedQuery):
    provider: Name | None = None
    provider_event_id: Reference | None = None
    type: Reference | None = None
    status: Annotated[WebhookStatus, CaseInsensitive] | None = None


@route("GET", "/webhooks", "read", name="list_webhooks")
async def list_webhooks(request: Request, query: WebhookQuery) -> Page[WebhookView]:
    """List the webhooks that providers sent."""
    conditions = {
        "status": "{}::text IS NOT NULL AND " + _STATUS_CONDITIONS[query.status or "pending"]
    }
    return await list_page(
        request.db, Webhook, query, WebhookView.build_view, id_prefix="whk", conditions=conditions
    )


@route("GET", "/webhooks/{webhook_id}", "read", name="get_webhook")
async def get_webhook(request: Request, webhook_id: Reference) -> WebhookView:
    """Show a webhook and its processing status."""
    return await request.read_view(WebhookView, Webhook, webhook_id)


@route("POST", "/webhooks/{webhook_id}/replay", "operator", name="replay_webhook", status=202)
async def replay_webhook(request: Request, webhook_id: Reference) -> WebhookView:
    """Process a webhook again. One that was already applied moves no money."""

    def execute_command(uow: UnitOfWork) -> WebhookView:
        webhook = uow.update(uow.require_row(Webhook, webhook_id), ignored_reason=None)
        enqueue_job(uow, QUEUE, webhook.id, webhook.provider)
        resolve_case_if_open(uow, "webhook_parked", webhook.id, "retry")
        return WebhookView.build_view(uow, webhook)

    return await request.commit_command(execute_command)
