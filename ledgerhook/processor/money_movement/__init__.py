"""Orders, payments, refunds and wallets."""
