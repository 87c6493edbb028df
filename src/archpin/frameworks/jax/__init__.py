"""JAX, jaxlib and the CUDA plugins."""
