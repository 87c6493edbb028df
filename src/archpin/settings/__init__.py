"""What pip and uv are set up to do, from flags, variables and files, as archpin follows it."""
