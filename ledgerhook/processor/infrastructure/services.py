"""The shared resources of a server or worker process."""

from dataclasses import dataclass

from ledgerhook.processor.base.settings import Settings
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.infrastructure.notifier import JobNotifier

CALL_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Services:
    settings: Settings
    db: Database
    http: HttpClient
    notifier: JobNotifier
