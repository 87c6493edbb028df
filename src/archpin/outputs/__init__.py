"""Turn a plan into an environment or a lock file."""
