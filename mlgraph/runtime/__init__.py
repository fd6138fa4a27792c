"""Runs programs on a device: buffers, pipelines, submission and transfers. It knows nothing of the compiler."""
