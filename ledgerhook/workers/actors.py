"""The module for Dramatiq's command: `dramatiq ledgerhook.workers.actors`.

Importing it reads the settings and sets the global broker, to which middleware can be added.
"""

import sys

import dramatiq

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.base.settings import read_settings
from ledgerhook.processor.wiring import register_features
from ledgerhook.workers.broker import JobBroker
from ledgerhook.workers.job_actors import JobActors
from ledgerhook.workers.lifecycle import ProcessLifecycle

register_features()
try:
    broker = JobBroker(read_settings())
except SetupError as error:
    sys.exit(f"ledgerhook: {error}")
broker.add_middleware(ProcessLifecycle(JobActors(broker)))
dramatiq.set_broker(broker)
