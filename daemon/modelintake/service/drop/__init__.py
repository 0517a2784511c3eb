"""Drop folders: when an entry is taken, and when its files may go."""
