"""Commands that start a private PostgreSQL and Redis: `dev` and `demo`."""

import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

from ledgerhook.cli.processes import Port
from ledgerhook.local.dev import ENV_FILE, run_local_installation

_STARTUP_MESSAGE = """
Ledgerhook is running in test mode. Ctrl-C stops it; its data stays in {directory}.

  URL      {url}
  API key  {key}

In another terminal, create an order:

  source {env_file}
  curl $LEDGERHOOK_URL/v1/admin/orders \\
    -H "Authorization: Bearer $LEDGERHOOK_API_KEY" -H 'Idempotency-Key: first-order' \\
    -d '{{"customer_id": "ann", "operation": "goods", "currency": "EUR", "subtotal_minor": 2500}}'

Then start a payment with the order's id, and open the checkout_url that comes back:

  curl $LEDGERHOOK_URL/v1/admin/orders/ORDER_ID/payments \\
    -H "Authorization: Bearer $LEDGERHOOK_API_KEY" -H 'Idempotency-Key: first-payment' \\
    -d '{{"provider": "sandbox"}}'
"""


def run_dev_installation(*, port: Port = 8080, directory: Path = Path(".ledgerhook")) -> None:
    """Run a test installation with its own PostgreSQL and Redis, until Ctrl-C.

    Args:
        port: Where the server listens, on 127.0.0.1; 0 picks a free one.
        directory: Where the data and the keys are kept between runs.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = directory.expanduser().resolve()
    with (
        suppress(KeyboardInterrupt),
        run_local_installation(directory, port, os.environ) as installation,
    ):
        env_file = shlex.quote(str(directory / ENV_FILE))
        message = _STARTUP_MESSAGE.format(
            url=installation.url, key=installation.api_key, directory=directory, env_file=env_file
        )
        print(message, flush=True)
        installation.monitor_processes()


def show_demo() -> None:
    """Show each payment classification and its ledger entries, on a temporary installation."""
    # Imported lazily to keep the startup of the other commands fast.
    from ledgerhook.local.demo import run_demo

    sys.exit(run_demo())
