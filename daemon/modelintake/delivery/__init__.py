"""Finding the models in a delivery, and copying each into private staging."""
