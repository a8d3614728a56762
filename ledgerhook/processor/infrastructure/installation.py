"""The installation's mode and its maintenance flag."""

from ledgerhook.processor.base.settings import Mode
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


class Installation(Row, frozen=True, gc=False):
    table = "installation"
    resource_name = "installation"
    updatable_columns = frozenset({"maintenance"})

    id: int
    mode: Mode
    maintenance: bool


def get_installation(uow: UnitOfWork) -> Installation:
    return uow.require_row(Installation, 1)
