"""The order and payment routes, whose responses include refunds and fulfillment."""
