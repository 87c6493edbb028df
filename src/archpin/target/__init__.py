"""What we install for: the GPUs and driver, the interpreter and what it has installed."""
