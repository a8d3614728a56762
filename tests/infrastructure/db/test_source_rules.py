"""Rules for the users of the unit of work that neither the type checker nor a linter enforces."""

import ast
import inspect
from pathlib import Path

import ledgerhook
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.customer_status import enable_settlement_hooks


def parse_modules():
    for path in Path(ledgerhook.__file__).parent.rglob("*.py"):
        yield path, list(ast.walk(ast.parse(path.read_text())))


def test_only_the_db_package_accesses_the_internal_state_of_the_unit_of_work():
    parameters = inspect.signature(UnitOfWork).parameters
    internal_names = vars(UnitOfWork(**dict.fromkeys(parameters))).keys() - parameters.keys()
    violations = []
    for path, nodes in parse_modules():
        if path.parent == Path(inspect.getfile(UnitOfWork)).parent:
            continue
        variable_names = {
            node.arg
            for node in nodes
            if isinstance(node, ast.arg)
            and getattr(node.annotation, "id", None) == UnitOfWork.__name__
        }
        violations += [
            f"{path}:{node.lineno}"
            for node in nodes
            if isinstance(node, ast.Attribute)
            and node.attr in internal_names
            and getattr(node.value, "id", None) in variable_names
        ]
    assert violations == []


def test_module_that_reads_watched_column_enables_settlement_hooks():
    """Otherwise its listener runs only if another feature enables the settlement hooks."""
    reader_paths, caller_paths = set(), {Path(inspect.getfile(enable_settlement_hooks))}
    for path, nodes in parse_modules():
        for node in nodes:
            match node:
                case ast.Attribute(attr="watched"):
                    reader_paths.add(path)
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if (
                    name == enable_settlement_hooks.__name__
                ):
                    caller_paths.add(path)
    assert reader_paths
    assert reader_paths <= caller_paths
