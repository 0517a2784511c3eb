"""`publish`: making OCI registries match the ledger. The only code on a box that goes beyond loopback."""
