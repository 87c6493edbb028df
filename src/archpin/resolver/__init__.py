"""The search for one candidate of each package. It does no I/O and starts no threads."""
