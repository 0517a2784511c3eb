"""The policy file, and the pure decision that applies it."""
