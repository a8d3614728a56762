"""Routes for notification channels. No response contains a URL or a token."""

from datetime import datetime
from typing import Annotated, Any, Self, get_args

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    BotToken,
    CaseInsensitive,
    Name,
    Page,
    Reference,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import NotificationType
from ledgerhook.processor.infrastructure.outbox.fan_out import schedule_consumer_fan_out
from ledgerhook.processor.infrastructure.outbox.notifications import (
    QUEUE,
    ChannelType,
    NotificationChannel,
)
from ledgerhook.processor.infrastructure.outbox.webhook_sender import OutgoingUrl
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id, enqueue_job
from ledgerhook.sql import load_queries

_TELEGRAM_API_URL = "https://api.telegram.org"


class NoticeChannelRequest(Body):
    kind: Annotated[ChannelType, CaseInsensitive]
    url: OutgoingUrl | None = Field(None, description="For `slack`: the incoming webhook's URL.")
    bot_token: BotToken | None = Field(None, description="For `telegram`.")
    chat_id: Reference | None = Field(None, description="For `telegram`.")
    api_url: OutgoingUrl | None = Field(None, description="For `telegram`, if not its own.")
    notices: list[Annotated[NotificationType, CaseInsensitive]] = Field(
        [*get_args(NotificationType)], max_length=3
    )


class NoticeChannelView(View):
    name: str
    kind: ChannelType
    notices: list[NotificationType]
    error: str | None = Field(description="Why the pending message has not been accepted.")
    updated_at: datetime

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: NotificationChannel) -> Self:
        job = uow.get(Job, build_job_id(QUEUE, row.name))
        return cls.from_row(row, error=job.reason if job else None)


def _build_channel_url(body: NoticeChannelRequest) -> str:
    required_fields = ("url",) if body.kind == "slack" else ("bot_token", "chat_id")
    for field in ("url", "bot_token", "chat_id"):
        if (getattr(body, field) is None) == (field in required_fields):
            message = "is required" if field in required_fields else "is not used"
            raise build_field_error(field, f"{message} for {body.kind}")
    api_url = (body.api_url or _TELEGRAM_API_URL).rstrip("/")
    return body.url or f"{api_url}/bot{body.bot_token}/sendMessage"


def _merge_with_channel(
    uow: UnitOfWork, channel: NotificationChannel | None, patch: Patch[NoticeChannelRequest]
) -> NoticeChannelRequest:
    if channel is None:
        return patch.merge_with_values({})
    changes = patch.get_changes()
    stored_values: dict[str, Any] = {"kind": channel.kind, "notices": channel.notices}
    if changes.get("kind", channel.kind) != channel.kind:
        return patch.merge_with_values(stored_values)
    url = uow.cipher.decrypt_value(channel.url, channel.name).decode()
    if channel.kind == "slack":
        return patch.merge_with_values(stored_values | {"url": url})
    api_url, _, bot_token = url.removesuffix("/sendMessage").rpartition("/bot")
    stored_values |= {"api_url": api_url, "chat_id": channel.chat_id}
    # The stored token is never sent to a new address, where the caller could read it.
    if (changes.get("api_url") or api_url).rstrip("/") == api_url:
        stored_values["bot_token"] = bot_token
    return patch.merge_with_values(stored_values)


@route("PUT", "/notice-channels/{name}", "admin", name="put_notice_channel")
async def put_notification_channel(
    request: Request, name: Name, body: Patch[NoticeChannelRequest]
) -> NoticeChannelView:
    """Send notices from now on to a Slack-compatible URL or a Telegram chat."""
    ((newest_id,),) = await request.db.fetch_rows(
        load_queries("outbox")["get_newest_notification_id"]
    )

    def execute_command(uow: UnitOfWork) -> NoticeChannelView:
        uow.get(Job, build_job_id(QUEUE, name))  # locked before the channel, as a worker does
        current_channel = uow.get(NotificationChannel, name)
        settings = _merge_with_channel(uow, current_channel, body)
        url, notification_types = _build_channel_url(settings), sorted(set(settings.notices))
        id_range = (
            (current_channel.sent_through, current_channel.due_through)
            if current_channel
            else (newest_id, newest_id)
        )
        encrypted_url = uow.cipher.encrypt_value(url.encode(), name)
        channel = NotificationChannel(
            name,
            settings.kind,
            encrypted_url,
            settings.chat_id,
            notification_types,
            uow.now,
            *id_range,
        )
        enqueue_job(uow, QUEUE, name, name)
        schedule_consumer_fan_out(uow)
        return NoticeChannelView.build_view(uow, uow.upsert_row(channel))

    return await request.commit_command(execute_command)


@route("GET", "/notice-channels", "read", name="list_notice_channels")
async def list_notification_channels(request: Request, query: PageQuery) -> Page[NoticeChannelView]:
    """List notice channels."""
    return await list_page(request.db, NotificationChannel, query, NoticeChannelView.build_view)


@route("DELETE", "/notice-channels/{name}", "admin", name="delete_notice_channel")
async def delete_notification_channel(request: Request, name: Name) -> NoticeChannelView:
    """Stop sending notices to a channel."""

    def execute_command(uow: UnitOfWork) -> NoticeChannelView:
        if job := uow.get(Job, build_job_id(QUEUE, name)):
            uow.delete(job)
        channel = uow.require_row(NotificationChannel, name)
        uow.delete(channel)
        return NoticeChannelView.build_view(uow, channel)

    return await request.commit_command(execute_command)
