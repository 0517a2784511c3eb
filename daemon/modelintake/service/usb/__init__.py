"""USB sticks: noticing them, and having them mounted."""
