"""The trust store, and the keys, pins and updates that go into it."""
