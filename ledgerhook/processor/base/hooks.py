"""Extension points that a lower layer declares and `wiring.py` populates once, at startup."""

from collections.abc import Callable, Iterable, Iterator, Mapping


class WiringError(Exception):
    """A hook or registry was used before it was set, or was set twice."""


class Hook[**P]:
    """Listeners run in order inside the caller's command: they commit with it, or raise."""

    def __init__(self) -> None:
        self._listeners: tuple[Callable[P, object], ...] | None = None

    def set_listeners(self, *listeners: Callable[P, object]) -> None:
        if self._listeners is not None:
            raise WiringError("set_listeners was called twice on one hook")
        self._listeners = listeners

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        if self._listeners is None:
            raise WiringError("a hook fired before set_listeners was called")
        for listener in self._listeners:
            listener(*args, **kwargs)


class Registry[K, V](Mapping[K, V]):
    """A read-only mapping whose items are defined in a higher layer."""

    def __init__(self) -> None:
        self._items: dict[K, V] | None = None

    def set_items(self, items: Iterable[tuple[K, V]]) -> None:
        if self._items is not None:
            raise WiringError("set_items was called twice on one registry")
        values_by_key: dict[K, V] = {}
        for key, value in items:
            if key in values_by_key:
                raise WiringError(f"the key {key!r} is registered twice")
            values_by_key[key] = value
        self._items = values_by_key

    def _get_items(self) -> dict[K, V]:
        if self._items is None:
            raise WiringError("a registry was read before set_items was called")
        return self._items

    def __getitem__(self, key: K) -> V:
        return self._get_items()[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._get_items())

    def __len__(self) -> int:
        return len(self._get_items())
