"""`ledgerhook keys`. These commands use the database directly, to bootstrap the first key."""

from cyclopts import App

from ledgerhook.cli.name_lists import parse_names
from ledgerhook.processor.infrastructure.access import keys
from ledgerhook.processor.infrastructure.access.audit import record_audit
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.request import translate_validation_errors
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.operations.key_routes import KeyRequest, KeyView
from ledgerhook.processor.startup import run_with_services

commands = App(name="keys", help="Create, list and revoke API keys.")


@commands.command(name="create")
def create_key(name: str, *, scope: list[str]) -> None:
    """Print a new key, alone, on standard output. It is not shown again.

    Args:
        name: The key's name in the audit log.
        scope: read, orders, refunds, operator or admin. Several may be given.
    """
    with translate_validation_errors():
        request = KeyRequest.model_validate({"name": name, "scopes": parse_names(scope)})

    def execute_command(uow: UnitOfWork) -> str:
        key, secret = keys.create_key(uow, request.name, request.scopes)
        record_audit(uow, None, "create_key", "/keys", key.id)
        return secret

    print(run_with_services(lambda services: services.db.commit_command(execute_command)))


@commands.command(name="revoke")
def revoke_key(name: str) -> None:
    """Revoke a key, immediately and permanently."""

    def execute_command(uow: UnitOfWork) -> None:
        key = keys.revoke_key(uow, name.strip().lower())
        record_audit(uow, None, "revoke_key", f"/keys/{key.name}/revoke", key.id)

    run_with_services(lambda services: services.db.commit_command(execute_command))
    print(f"Revoked {name}.")


@commands.command(name="list")
def list_keys() -> None:
    """List the keys' names and scopes."""
    page = run_with_services(
        lambda services: list_page(
            services.db, keys.ApiKey, PageQuery(limit=500), KeyView.build_view
        )
    )
    for key in page.data:
        print(key.name, ",".join(key.scopes), "revoked" if key.revoked_at else "live", sep="\t")
