"""Exercise an environment in its own interpreter, and diagnose what goes wrong."""
