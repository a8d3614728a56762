"""The `notices` queue: sends operators chat messages that summarize pending notifications."""

from datetime import datetime, timedelta
from functools import partial
from typing import Literal

import asyncpg
from yarl import URL

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import NotificationType, add_notification
from ledgerhook.processor.infrastructure.outbox.webhook_sender import BACKOFF_SECONDS, post_request
from ledgerhook.processor.infrastructure.queues.jobs import Job, enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import (
    ExternalCall,
    Outcome,
    Queue,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.rate_limits.store import build_bucket_key
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries

QUEUE = "notices"
MESSAGE_INTERVAL = timedelta(seconds=3)
"""Telegram allows a bot twenty messages a minute in a group."""
_MAX_LINES = 25
_TYPE_LABELS: dict[NotificationType, str] = {
    "settlement": "Paid",
    "case": "Case opened",
    "failure": "Failed",
}

ChannelType = Literal["slack", "telegram"]


class NotificationChannel(Row, frozen=True, gc=False):
    table = "notice_channels"
    resource_name = "notice_channel"
    key = "name"
    updatable_columns = frozenset(
        {"kind", "url", "chat_id", "notices", "updated_at", "sent_through"}
    )
    row_locked = True
    encrypted_columns = ("url",)

    name: str
    kind: ChannelType
    url: bytes
    chat_id: str | None
    notices: list[NotificationType]
    updated_at: datetime
    sent_through: int
    due_through: int


def _format_group(group: asyncpg.Record) -> str:
    parts = [f"{_TYPE_LABELS[group['kind']]}: {group['label'].replace('_', ' ')}"]
    if group["count"] > 1:
        parts.append(f"{group['count']:,} times")
    if group["amount_minor"] is not None and group["currency"]:
        amount = format_amount(int(group["amount_minor"]), group["currency"])
        parts.append(f"{amount} in all" if group["count"] > 1 else amount)
    parts.append(("first " if group["count"] > 1 else "") + group["subject_id"])
    return ", ".join(parts)


def _format_message(groups: list[asyncpg.Record], mode: str) -> str:
    lines = [_format_group(group) for group in groups[:_MAX_LINES]]
    if omitted_count := sum(group["count"] for group in groups[_MAX_LINES:]):
        lines.append(f"and {omitted_count:,} more")
    return "\n".join(lines if mode == "live" else [f"[test] {line}" for line in lines])


def _handle_notification_job(uow: UnitOfWork, job: Job) -> ExternalCall | None:
    channel = uow.get(NotificationChannel, job.subject_id)
    if channel is None or channel.sent_through >= channel.due_through:
        return None
    url = URL(uow.cipher.decrypt_value(channel.url, channel.name).decode())
    return ExternalCall(partial(_send_notifications, channel, url))


async def _send_notifications(
    channel: NotificationChannel, url: URL, services: Services
) -> Command[Outcome]:
    id_range = (channel.sent_through, channel.due_through)
    groups = await services.db.fetch_rows(
        load_queries("outbox")["list_notification_groups"], *id_range, channel.notices
    )
    if groups:
        message = {"text": _format_message(groups, services.settings.mode)}
        if channel.chat_id:
            message["chat_id"] = channel.chat_id
        bucket_key = build_bucket_key("channel", channel.name)
        if retry := (await post_request(services.http, bucket_key, url, json=message)).retry:
            return make_noop_command(retry)

    def advance_cursor(uow: UnitOfWork) -> None:
        if current_channel := uow.get(NotificationChannel, channel.name):
            uow.update(
                current_channel, sent_through=max(current_channel.sent_through, channel.due_through)
            )
            enqueue_job(
                uow, QUEUE, channel.name, channel.name, uow.now + MESSAGE_INTERVAL * bool(groups)
            )

    return advance_cursor


NOTIFICATION_QUEUE = Queue(
    QUEUE,
    _handle_notification_job,
    BACKOFF_SECONDS,
    calls_per_partition=1,
    dependency_type="channel",
)


def add_dead_letter_notification(uow: UnitOfWork, job: Job) -> None:
    add_notification(uow, "failure", job.subject_id, job.queue)
