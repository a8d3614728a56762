"""Event ids that derive from their cause, so that they are the same after a restore."""

from typing import Any

from ledgerhook.processor.base.ids import derive_id
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


class _Cause:
    __slots__ = ("_stack", "emitted_keys", "identity")

    def __init__(self, stack: list[_Cause], identity: tuple[Any, ...]) -> None:
        self._stack = stack
        self.identity = identity
        self.emitted_keys: list[tuple[Any, ...]] = []

    def __enter__(self) -> None:
        self._stack.append(self)

    def __exit__(self, *_error: object) -> None:
        self._stack.pop()


def derive_event_ids(uow: UnitOfWork, *identity: Any) -> _Cause:
    """Return a context manager whose block's events get ids derived from `identity`.

    `identity` must emit events in at most one committed block: consumers discard a repeated id.
    It should hold no value that differs when the block runs again after a restore, such as the
    current time or a new row's id. The innermost block applies.
    """
    return _Cause(uow.memoize_value(_Cause, list), identity)


def allocate_event_id(uow: UnitOfWork, type: str, row: Row) -> str | None:
    """Return the id of the next `type` event about `row`, or None outside `derive_event_ids`."""
    stack: list[_Cause] = uow.memoize_value(_Cause, list)
    if not stack:
        return None
    cause = stack[-1]
    # After a restore, the same cause can credit another customer, or another amount.
    key = (type, getattr(row, "customer_id", None), getattr(row, "amount_minor", None))
    cause.emitted_keys.append(key)
    return derive_id("evt", uow.settings.mode, cause.identity, key, cause.emitted_keys.count(key))
