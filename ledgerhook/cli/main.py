"""The entry point, and the list of CLI commands."""

import os
import sys
from collections.abc import Callable

from cyclopts import App, Parameter

from ledgerhook.cli import (
    database,
    dead_letters,
    imports,
    integrations,
    keys,
    local,
    operations,
    orders,
    processes,
    providers,
    reconcile,
    refund_batches,
    refunds,
    status,
)
from ledgerhook.local.errors import LocalServerError
from ledgerhook.processor.base.errors import RequestError, SetupError

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": local.show_demo,
    "dev": local.run_dev_installation,
    "export": operations.write_ledger_export,
    "import": imports.import_file,
    "migrate": database.migrate_database,
    "openapi": integrations.print_openapi_document,
    "pause": operations.pause_providers,
    "reconcile": reconcile.reconcile_providers,
    "resume": operations.resume_providers,
    "rotate-key": operations.rotate_key,
    "serve": processes.start_server,
    "status": status.show_status,
    "verify": database.verify_invariants,
    "worker": processes.start_worker,
}
COMMAND_GROUPS = (
    dead_letters.commands,
    integrations.endpoints,
    integrations.events,
    integrations.fulfillments,
    keys.commands,
    orders.orders,
    orders.payments,
    providers.providers,
    providers.webhooks,
    refund_batches.refund_batches,
    refunds.cases,
    refunds.refunds,
)


def build_app() -> App:
    app = App(
        name="ledgerhook",
        help="A self-hosted payment processor.",
        default_parameter=Parameter(negative=()),
    )
    for name, command in COMMANDS.items():
        app.command(command, name=name)
    for group in COMMAND_GROUPS:
        app.command(group)
    return app


def main() -> None:
    try:
        build_app()()
    except (SetupError, RequestError, LocalServerError) as error:
        sys.exit(f"ledgerhook: {error}")
    except BrokenPipeError:  # a reader such as `head` closed the pipe
        os._exit(1)  # without flushing standard output, which would fail again
