"""Dramatiq's Redis broker, for messages that carry no state and can be lost or repeated."""

import time

import redis
from dramatiq import Consumer, MessageProxy
from dramatiq.brokers.redis import RedisBroker
from dramatiq.errors import BrokerConnectionError

from ledgerhook.processor.base.logs import describe_error, log
from ledgerhook.processor.base.settings import Settings
from ledgerhook.processor.infrastructure.notifier import (
    NAMESPACE,
    create_redis_client,
    get_queue_key,
)

_BLOCK_SECONDS = 1


class JobBroker(RedisBroker):
    """Retries and delays are stored in PostgreSQL, so there is no delay queue."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(  # type: ignore[no-untyped-call]
            client=create_redis_client(settings), namespace=NAMESPACE, middleware=[]
        )

    def declare_queue(self, queue_name: str) -> None:
        self.queues.add(queue_name)

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 5000) -> Consumer:
        polling_consumer = super().consume(queue_name, prefetch, timeout=1)
        return _BlockingConsumer(self.client, get_queue_key(queue_name), polling_consumer)


class _BlockingConsumer(Consumer):
    """Blocks between fetches: polling would either delay notifications or waste CPU when idle.

    A message is acknowledged on receipt, so no thread that runs actors ever waits for Redis.
    """

    def __init__(self, client: redis.Redis, key: str, polling_consumer: Consumer) -> None:
        self._client = client
        self._key = key
        self._polling_consumer = polling_consumer
        self._is_reachable = True

    def __next__(self) -> MessageProxy | None:
        try:
            # Moving the list's head onto itself waits for a message, without consuming it.
            message_id = self._client.blmove(self._key, self._key, _BLOCK_SECONDS, "LEFT", "LEFT")
            self._is_reachable = True
            message = next(self._polling_consumer) if message_id else None
            if message is not None:
                self._polling_consumer.ack(message)
            return message
        except (BrokerConnectionError, redis.RedisError) as error:
            if self._is_reachable:
                log.warning("redis_unavailable", error=describe_error(error), queue=self._key)
            self._is_reachable = False
            time.sleep(_BLOCK_SECONDS)
            return None

    def ack(self, message: MessageProxy) -> None:
        pass

    def nack(self, message: MessageProxy) -> None:
        pass
