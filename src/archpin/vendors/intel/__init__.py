"""Intel's GPUs, which torch calls XPUs."""
