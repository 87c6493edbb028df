"""Facts about a wheel or library, local or remote: metadata, CUDA version, device code."""
