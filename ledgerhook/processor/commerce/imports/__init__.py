"""Import of wallet balances, subscriptions and used trials from another system."""
