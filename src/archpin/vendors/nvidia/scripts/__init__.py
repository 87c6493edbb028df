"""Programs that run in the target interpreter. Each has `run(on_gpu)`, which computes something small."""
