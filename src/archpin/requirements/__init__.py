"""Read and rewrite users' requirement files without disturbing them."""
