"""Programs that run in the target interpreter: Python 3.8 or newer, and no archpin imports."""
