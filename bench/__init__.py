"""Black-box benchmark of Ledgerhook, through its command line and its HTTP API."""
