"""The outbox: events for the merchant's services and notifications for operators."""
