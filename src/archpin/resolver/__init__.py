"""Choose a set of packages that runs, or explain why there is none."""
