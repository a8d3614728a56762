"""The client's exceptions."""

from typing import Any


class LedgerhookError(Exception):
    idempotency_key: str | None = None
    """The failed POST's key. A retry with the same key is idempotent."""


class Unreachable(LedgerhookError):
    """No valid response was received, so the request may or may not have been executed."""


class BadDelivery(LedgerhookError):
    """A message with an invalid signature or a stale timestamp. Respond with status 400."""


class ApiError(LedgerhookError):
    """An error response. Branch on `code`; `problem` includes any extension fields."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem)
        self.problem = problem
        self.status: int = problem["status"]
        self.code: str = problem["code"]
        self.detail: str = problem["detail"]

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class NotAllowed(ApiError):
    """The key is missing, revoked, or lacks the required scope."""


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """The request conflicts with the resource's current state."""


class Invalid(ApiError):
    """The request failed validation."""


_ERROR_CLASS_BY_STATUS = {
    401: NotAllowed,
    403: NotAllowed,
    404: NotFound,
    409: Conflict,
    422: Invalid,
}


def error_of(problem: dict[str, Any]) -> ApiError:
    return _ERROR_CLASS_BY_STATUS.get(problem["status"], ApiError)(problem)
