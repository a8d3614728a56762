"""Typed methods for merchant services. `request` and `items` call any other route."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Unpack

from ledgerhook.client.arguments import (
    CaseFilters,
    ClaimOptions,
    EndpointOptions,
    Once,
    OrderFilters,
    OrderOptions,
    PaymentFilters,
    PaymentOptions,
    RefundBatchItemArguments,
    RefundOptions,
)
from ledgerhook.client.errors import NotFound
from ledgerhook.client.models import (
    Answer,
    Case,
    Endpoint,
    Feed,
    Fulfillment,
    Order,
    Payment,
    Refund,
    RefundBatch,
    RefundBatchItem,
    Wallet,
)
from ledgerhook.client.transport import Transport, path_of

_POLL_SECONDS = 25
_BATCH_POLL_SECONDS = 1


class Ledgerhook(Transport):
    async def _get_resource[ModelT: Answer](self, model: type[ModelT], *path: str) -> ModelT:
        return model.model_validate(await self.request("GET", path_of(*path)))

    async def _post_resource[ModelT: Answer](
        self, model: type[ModelT], /, *path: str, **fields: Any
    ) -> ModelT:
        return model.model_validate(await self.request("POST", path_of(*path), **fields))

    async def _list_resources[ModelT: Answer](
        self, model: type[ModelT], collection: str, filters: Mapping[str, Any]
    ) -> AsyncIterator[ModelT]:
        async for item in self.items(path_of(collection), **filters):
            yield model.model_validate(item)

    # Orders and payments

    async def create_order(
        self, customer_id: str | int, operation: str, currency: str, **options: Unpack[OrderOptions]
    ) -> Order:
        order = {"customer_id": customer_id, "operation": operation, "currency": currency}
        return await self._post_resource(Order, "orders", **order, **options)

    async def get_order(self, order_id: str) -> Order:
        return await self._get_resource(Order, "orders", order_id)

    async def get_order_by_reference(self, reference: str) -> Order:
        """Return the order that was created with `reference`, or raise `NotFound`."""
        async for order in self.orders(reference=reference):
            return order
        detail = f"There is no order with the reference {reference!r}."
        raise NotFound({"status": 404, "code": "order_not_found", "detail": detail})

    async def cancel_order(self, order_id: str, **options: Unpack[Once]) -> Order:
        return await self._post_resource(Order, "orders", order_id, "cancel", **options)

    def orders(self, **filters: Unpack[OrderFilters]) -> AsyncIterator[Order]:
        return self._list_resources(Order, "orders", filters)

    async def create_payment(
        self, order_id: str, provider: str, **options: Unpack[PaymentOptions]
    ) -> Payment:
        path = ("orders", order_id, "payments")
        return await self._post_resource(Payment, *path, provider=provider, **options)

    async def get_payment(self, payment_id: str) -> Payment:
        return await self._get_resource(Payment, "payments", payment_id)

    def payments(self, **filters: Unpack[PaymentFilters]) -> AsyncIterator[Payment]:
        return self._list_resources(Payment, "payments", filters)

    # Refunds, wallets and cases

    async def refund_payment(
        self, payment_id: str, reason: str, **options: Unpack[RefundOptions]
    ) -> Refund:
        return await self._post_resource(
            Refund, "payments", payment_id, "refunds", reason=reason, **options
        )

    async def refund_order(
        self, order_id: str, reason: str, **options: Unpack[RefundOptions]
    ) -> list[Refund]:
        """Refund the order, and return one refund per funding source: provider and wallet."""
        path = path_of("orders", order_id, "refunds")
        response = await self.request("POST", path, reason=reason, **options)
        return [Refund.model_validate(item) for item in response["data"]]

    async def cancel_refund(self, refund_id: str, reason: str, **options: Unpack[Once]) -> Refund:
        path = ("refunds", refund_id, "cancel")
        return await self._post_resource(Refund, *path, reason=reason, **options)

    async def retry_refund(self, refund_id: str, reason: str, **options: Unpack[Once]) -> Refund:
        """Retry the failed refund, and return its replacement."""
        path = ("refunds", refund_id, "retry")
        return await self._post_resource(Refund, *path, reason=reason, **options)

    async def get_refund(self, refund_id: str) -> Refund:
        return await self._get_resource(Refund, "refunds", refund_id)

    def refunds(self, **filters: Unpack[PaymentFilters]) -> AsyncIterator[Refund]:
        return self._list_resources(Refund, "refunds", filters)

    async def get_wallet(self, customer_id: str | int, currency: str) -> Wallet:
        return await self._get_resource(Wallet, "customers", str(customer_id), "wallets", currency)

    def cases(self, **filters: Unpack[CaseFilters]) -> AsyncIterator[Case]:
        return self._list_resources(Case, "cases", filters)

    async def resolve_case(
        self, case_id: str, action: str, note: str | None = None, **options: Unpack[Once]
    ) -> Case:
        path = ("cases", case_id, "resolve")
        return await self._post_resource(Case, *path, action=action, note=note, **options)

    # Refund batches

    async def create_refund_batch(
        self,
        items: Iterable[RefundBatchItemArguments | Mapping[str, Any]],
        reason: str,
        *,
        dry_run: bool = False,
        **options: Unpack[Once],
    ) -> RefundBatch:
        fields = {"items": list(items), "reason": reason, "dry_run": dry_run}
        return await self._post_resource(RefundBatch, "refund-batches", **fields, **options)

    async def get_refund_batch(self, batch_id: str) -> RefundBatch:
        return await self._get_resource(RefundBatch, "refund-batches", batch_id)

    async def watch_refund_batch(self, batch_id: str) -> AsyncIterator[RefundBatch]:
        """Yield the batch every second, until it has ended."""
        while not (batch := await self.get_refund_batch(batch_id)).finished_at:
            yield batch
            await asyncio.sleep(_BATCH_POLL_SECONDS)
        yield batch

    async def cancel_refund_batch(self, batch_id: str, reason: str) -> RefundBatch:
        path = ("refund-batches", batch_id, "cancel")
        return await self._post_resource(RefundBatch, *path, reason=reason)

    async def list_refund_batch_items(
        self, batch_id: str, *, status: str | None = None
    ) -> AsyncIterator[RefundBatchItem]:
        path = path_of("refund-batches", batch_id, "items")
        async for item in self.items(path, limit=500, status=status):
            yield RefundBatchItem.model_validate(item)

    async def download_refund_batch_results(self, batch_id: str) -> bytes:
        """Return each item's result as a CSV file."""
        path = path_of("refund-batches", batch_id, "items")
        content: bytes = await self.request("GET", path, format="csv")
        return content

    # Events and fulfillment

    async def put_endpoint(
        self, name: str, url: str | None = None, **options: Unpack[EndpointOptions]
    ) -> Endpoint:
        """Add an endpoint, or change only the given settings. A new endpoint requires `url`."""
        fields: dict[str, Any] = {"url": url, **options} if url else {**options}
        response = await self.request("PUT", path_of("endpoints", name), **fields)
        return Endpoint.model_validate(response)

    async def feed(
        self, cursor: str | None = None, *, type: str | None = None
    ) -> AsyncIterator[Feed]:
        """Yield event pages indefinitely. Store each page's `next_cursor` after handling it."""
        while True:
            query: dict[str, Any] = {"cursor": cursor, "type": type, "wait_seconds": _POLL_SECONDS}
            page = Feed.model_validate(await self.request("GET", "/events", **query))
            if page.next_cursor != cursor:
                yield page
            cursor = page.next_cursor

    async def claim_fulfillments(self, **options: Unpack[ClaimOptions]) -> list[Fulfillment]:
        response = await self.request("POST", "/fulfillments/claim", **options)
        return [Fulfillment.model_validate(item) for item in response["data"]]

    async def acknowledge(self, fulfillment_id: str) -> Fulfillment:
        return await self._post_resource(Fulfillment, "fulfillments", fulfillment_id, "acknowledge")

    async def report_undeliverable(self, fulfillment_id: str, reason: str) -> Fulfillment:
        """Mark the fulfillment as undeliverable, which refunds the order."""
        path = ("fulfillments", fulfillment_id, "undeliverable")
        return await self._post_resource(Fulfillment, *path, reason=reason)
