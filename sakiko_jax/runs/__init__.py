"""The run folder: a frozen plan, a ledger, checkpoints and records."""
