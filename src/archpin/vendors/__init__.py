"""One plug-in for each maker of GPUs."""
