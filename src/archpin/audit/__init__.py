"""Find what is wrong with an installed environment, from its files."""
