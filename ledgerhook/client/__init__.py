"""A typed async client for the admin API. It imports nothing of the server."""

from ledgerhook.client.api import Ledgerhook
from ledgerhook.client.deliveries import verify_delivery
from ledgerhook.client.errors import (
    ApiError,
    BadDelivery,
    Conflict,
    Invalid,
    LedgerhookError,
    NotAllowed,
    NotFound,
    Unreachable,
)
from ledgerhook.client.models import (
    Case,
    Endpoint,
    Event,
    Feed,
    Fulfillment,
    Order,
    Payment,
    Refund,
    RefundBatch,
    RefundBatchItem,
    Wallet,
)
from ledgerhook.client.refund_requests import RefundRejectedError, request_refund

__all__ = [
    "ApiError",
    "BadDelivery",
    "Case",
    "Conflict",
    "Endpoint",
    "Event",
    "Feed",
    "Fulfillment",
    "Invalid",
    "Ledgerhook",
    "LedgerhookError",
    "NotAllowed",
    "NotFound",
    "Order",
    "Payment",
    "Refund",
    "RefundBatch",
    "RefundBatchItem",
    "RefundRejectedError",
    "Unreachable",
    "Wallet",
    "request_refund",
    "verify_delivery",
]
