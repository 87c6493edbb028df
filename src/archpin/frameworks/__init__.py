"""One plug-in for each framework."""
