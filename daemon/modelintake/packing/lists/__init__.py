"""A list of models, its lock file, and the stick that is kept in step with them."""
