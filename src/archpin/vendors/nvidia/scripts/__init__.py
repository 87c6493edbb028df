"""Programs that need no archpin. Each run_MODULE.py has `run(on_gpu)`, which computes something small."""
