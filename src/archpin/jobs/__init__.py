"""Each command's work, shared by the command line and the Python API. Nothing here prints."""
