"""PyTorch, its companions and Triton."""
