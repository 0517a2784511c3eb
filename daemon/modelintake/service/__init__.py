"""The daemon: its loop, its watchers, and what it says to the admin."""
