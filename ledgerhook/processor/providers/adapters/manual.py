"""Bank transfers and cash: an operator records payments and refunds."""

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import Body, Text
from ledgerhook.processor.providers.adapter import Adapter


class ManualSettings(Body):
    instructions: Text | None = None
    payment_window_days: int = Field(7, ge=1, le=90)


class Manual(Adapter):
    provider_type = "manual"
    settings_model = ManualSettings
    operator_confirms = True
    partial_refund = True
    settings: ManualSettings

    def apply_configuration(self) -> None:
        self.instructions = self.settings.instructions
        self.payment_window_seconds = self.settings.payment_window_days * 86400
