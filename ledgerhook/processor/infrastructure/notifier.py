"""Dramatiq messages that tell workers a partition has due jobs. A lost one only delays them."""

import asyncio
from typing import Self

import redis
from dramatiq import Message
from dramatiq.brokers.redis import RedisBroker

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.base.logs import describe_error, log
from ledgerhook.processor.base.settings import Settings

NAMESPACE = "ledgerhook"
_SEND_INTERVAL_SECONDS = 0.025
"""The first message is sent immediately; under load, this interval lets a batch accumulate."""
_HIGH_LOAD_NOTIFICATION_COUNT = 2
_HIGH_LOAD_INTERVAL_SECONDS = 0.1
"""The interval after more than `_HIGH_LOAD_NOTIFICATION_COUNT` notifications in one send interval.
At that load, workers claim most jobs without a notification.
"""
_RETRY_DELAY_SECONDS = 1
_MAX_UNREAD_MESSAGES = 50


def create_redis_client(settings: Settings) -> redis.Redis:
    url = settings.redis_url.get_secret_value()
    try:
        client = redis.Redis.from_url(url, socket_timeout=2, socket_connect_timeout=1, retry=None)
        client.connection_pool.make_connection()  # checks the parameters, without connecting
    except ValueError, TypeError, redis.RedisError:  # the message can quote the password
        raise SetupError("REDIS_URL has an invalid host, port or parameter") from None
    return client


def get_actor_name(queue: str) -> str:
    return f"{queue}.drain"


def build_message(queue: str, partition: str) -> Message[None]:
    return Message(queue, get_actor_name(queue), (partition,), {}, {})


def get_queue_key(queue: str) -> str:
    """Return the Redis key of the list of unread Dramatiq messages for `queue`."""
    return f"{NAMESPACE}:{queue}"


class JobNotifier:
    """Coalesces messages and sends them in a thread, so Redis cannot delay or fail a response."""

    def __init__(self, settings: Settings) -> None:
        self._client = create_redis_client(settings)
        self._broker = RedisBroker(client=self._client, namespace=NAMESPACE, middleware=[])
        self._pending_partitions: set[tuple[str, str]] = set()
        self._notification_count = 0
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        if self._task is not None:
            await self._task
        self._client.close()

    def notify_partition(self, queue: str, partition: str) -> None:
        self._pending_partitions.add((queue, partition))
        self._notification_count += 1
        if self._task is None:
            self._task = asyncio.create_task(self._flush_partitions())

    async def _flush_partitions(self) -> None:
        try:
            while self._pending_partitions:
                partitions, self._pending_partitions = self._pending_partitions, set()
                try:
                    await asyncio.to_thread(self._send_messages, partitions)
                    self._notification_count = 0
                    await asyncio.sleep(_SEND_INTERVAL_SECONDS)
                    if self._notification_count > _HIGH_LOAD_NOTIFICATION_COUNT:
                        await asyncio.sleep(_HIGH_LOAD_INTERVAL_SECONDS - _SEND_INTERVAL_SECONDS)
                except redis.RedisError as error:
                    log.warning("wakeup_not_sent", error=describe_error(error))
                    await asyncio.sleep(_RETRY_DELAY_SECONDS)
        finally:
            self._task = None

    def _send_messages(self, partitions: set[tuple[str, str]]) -> None:
        for queue, partition in partitions:
            # If no worker is consuming, more messages would only use Redis memory.
            if self._client.llen(get_queue_key(queue)) < _MAX_UNREAD_MESSAGES:
                self._broker.enqueue(build_message(queue, partition))
