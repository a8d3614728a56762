"""Errors that the caller or the operator must fix. Each message says how."""

from typing import Any, ClassVar


class SetupError(Exception):
    """The process cannot start. The message is printed to the operator as one line."""


class RequestError(Exception):
    """A rejected request. `code` is stable; `extensions` are added to the error response."""

    status: ClassVar[int] = 400

    def __init__(self, code: str, detail: str, **extensions: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.extensions = extensions


class UnauthenticatedError(RequestError):
    status = 401


class ForbiddenError(RequestError):
    status = 403


class NotFoundError(RequestError):
    status = 404

    def __init__(self, resource_name: str, identifier: object) -> None:
        super().__init__(
            f"{resource_name}_not_found",
            f"There is no {resource_name.replace('_', ' ')} {identifier!r}.",
        )


class ConflictError(RequestError):
    """The request is valid, but conflicts with the current state."""

    status = 409


class InvalidRequestError(RequestError):
    """The request is invalid regardless of the current state."""

    status = 422


class RateLimitError(RequestError):
    status = 429


class UnavailableError(RequestError):
    """A temporary failure. The request is valid and can be retried later."""

    status = 503
