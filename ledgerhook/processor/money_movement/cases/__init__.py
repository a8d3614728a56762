"""Cases: failures and unapplied money that need an operator. Opens and resolves their rows."""
