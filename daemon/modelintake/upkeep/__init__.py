"""What an admin does to models that are on the box already."""
