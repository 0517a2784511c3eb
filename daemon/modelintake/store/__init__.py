"""What the box keeps: the model store, the quarantine and the ledger that accounts for both."""
