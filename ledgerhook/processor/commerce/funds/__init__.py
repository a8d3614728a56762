"""Shared funds: ledger accounts whose balance is fully attributed to members."""
