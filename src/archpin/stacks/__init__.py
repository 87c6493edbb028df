"""What is particular to torch, JAX, NVIDIA's libraries and Triton. No I/O."""
