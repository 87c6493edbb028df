"""NVIDIA's GPUs, CUDA's device code, and NVIDIA's own wheels."""
