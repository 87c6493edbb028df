"""Change an environment as a transaction, and undo that."""
