"""Every public or stored name of release ba3d4de still exists. Additions are allowed."""

import ast
import asyncio
import json
import re

import pytest

from tests.upgrade.installation import REPOSITORY_ROOT, create_installation
from tests.upgrade.interface import SNAPSHOT_PATH, Interface, list_source_nodes

RELEASE = json.loads(SNAPSHOT_PATH.read_text())
RETIRED_LITERALS = {"charge_may_repeat"}
"""Error codes for conditions that can no longer occur."""


@pytest.fixture(scope="module")
def interface(servers):
    async def collect_interface():
        async with create_installation(servers) as installation:
            return await Interface(installation).collect_all()

    return asyncio.run(collect_interface())


@pytest.fixture(scope="module")
def literals():
    """The source's string constants, and the advisory lock keys in its SQL."""
    nodes = list_source_nodes(REPOSITORY_ROOT)
    found = {node.value for node in nodes if isinstance(node, ast.Constant)}
    for path in REPOSITORY_ROOT.glob("ledgerhook/**/*.sql"):
        found.update(re.findall(r"hashtextextended\('\w+', 0\)", path.read_text()))
    return found


@pytest.mark.parametrize("category", RELEASE["names"])
def test_released_names_still_exist(interface, category):
    assert sorted(set(RELEASE["names"][category]) - interface.names[category]) == []


@pytest.mark.parametrize("category", RELEASE["literals"])
def test_released_string_literals_are_still_in_the_source(literals, category):
    assert sorted(set(RELEASE["literals"][category]) - literals - RETIRED_LITERALS) == []


def test_released_inputs_gain_no_required_field(interface):
    newly_required = [
        f"{owner}: {name}"
        for owner, released in RELEASE["required_inputs"].items()
        for name in interface.required_inputs.get(owner, ())
        if name not in released
    ]
    assert newly_required == []


def test_stored_json_still_has_a_model_with_its_field_names(interface):
    def can_decode(fields, released):
        required = [name for name, is_required in fields.items() if is_required]
        return released.keys() <= fields.keys() and all(released.get(name) for name in required)

    undecodable = [
        name
        for name, released in RELEASE["stored_models"].items()
        if not any(can_decode(fields, released) for _, fields in interface.json_models)
    ]
    assert undecodable == []
