"""Machines, builds, device code and verdicts, for any vendor. No I/O."""
