"""Routes for the installation's status and maintenance mode."""

from ledgerhook.processor.infrastructure.api.fields import Body, Text, View
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.installation import get_installation
from ledgerhook.processor.infrastructure.outbox.webhook_sender import RESUME_SIGNAL
from ledgerhook.processor.infrastructure.queues.jobs import send_signal
from ledgerhook.processor.operations.installation.status import StatusView, read_status


class MaintenanceRequest(Body):
    enabled: bool
    reason: Text | None = None


class MaintenanceView(View):
    enabled: bool


@route("GET", "/status", "read", name="get_status")
async def get_status(request: Request) -> StatusView:
    """Show each queue's backlog, the live workers, the maintenance tasks and the last `verify`."""
    return await read_status(request.db)


@route("PUT", "/maintenance", "operator", name="set_maintenance")
async def set_maintenance(request: Request, body: MaintenanceRequest) -> MaintenanceView:
    """Pause or resume new orders and outgoing fulfillment. All other processing continues."""

    def execute_command(uow: UnitOfWork) -> MaintenanceView:
        uow.update(get_installation(uow), maintenance=body.enabled)
        send_signal(uow, RESUME_SIGNAL)
        return MaintenanceView(enabled=body.enabled)

    return await request.commit_command(execute_command)
