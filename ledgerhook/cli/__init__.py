"""The `ledgerhook` command."""
