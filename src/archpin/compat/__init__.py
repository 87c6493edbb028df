"""Capabilities, device code and drivers, and the rule that compares them. No I/O."""
