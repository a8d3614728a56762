"""`wiring.py` and `cli/main.py` list everything that is defined."""

import importlib
import pkgutil

import pytest
from cyclopts import App

from ledgerhook import cli, processor
from ledgerhook.cli.main import COMMAND_GROUPS
from ledgerhook.processor import wiring
from ledgerhook.processor.base.hooks import Hook, Registry, WiringError
from ledgerhook.processor.infrastructure.api.routing import Route
from ledgerhook.processor.infrastructure.maintenance_tasks import MaintenanceTask
from ledgerhook.processor.infrastructure.outbox.events import EventGroup
from ledgerhook.processor.infrastructure.queues.queue import Queue
from ledgerhook.processor.money_movement.orders.operations import Operation


def find_definitions(package, predicate):
    """Return the module-level values under `package` that satisfy `predicate`, by name."""
    definitions = {
        f"{module.name}.{name}": value
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if predicate(value)
    }
    assert definitions
    return definitions


@pytest.mark.parametrize(
    ("package", "definition_type", "listed_values"),
    [
        (processor, Route, wiring.ROUTES),
        (processor, Queue, wiring.QUEUES),
        (processor, MaintenanceTask, wiring.MAINTENANCE_TASKS),
        (processor, EventGroup, wiring.EVENT_GROUPS),
        (cli, App, COMMAND_GROUPS),
    ],
    ids=["routes", "queues", "maintenance_tasks", "event_groups", "command_groups"],
)
def test_every_definition_is_listed(package, definition_type, listed_values):
    definitions = find_definitions(package, lambda value: isinstance(value, definition_type))

    assert [name for name, value in definitions.items() if value not in listed_values] == []


def test_every_named_operation_is_listed():
    def is_named_operation(value):
        return isinstance(value, type) and issubclass(value, Operation) and "name" in vars(value)

    assert set(find_definitions(processor, is_named_operation).values()) == set(wiring.OPERATIONS)


def test_every_hook_and_registry_is_set_and_cannot_be_set_again():
    for hook in find_definitions(processor, lambda value: isinstance(value, Hook)).values():
        with pytest.raises(WiringError, match="twice"):
            hook.set_listeners()
    for registry in find_definitions(processor, lambda value: isinstance(value, Registry)).values():
        with pytest.raises(WiringError, match="twice"):
            registry.set_items([])


def test_use_before_wiring_raises():
    with pytest.raises(WiringError, match="before set_listeners"):
        Hook()()
    with pytest.raises(WiringError, match="before set_items"):
        Registry().get("key")


def test_listeners_run_in_listed_order():
    hook, calls = Hook(), []
    hook.set_listeners(
        lambda value: calls.append(("b", value)), lambda value: calls.append(("a", value))
    )

    hook(1)

    assert calls == [("b", 1), ("a", 1)]


def test_duplicate_registry_key_is_rejected():
    with pytest.raises(WiringError, match="'refunds' is registered twice"):
        Registry().set_items([("refunds", 1), ("refunds", 2)])
