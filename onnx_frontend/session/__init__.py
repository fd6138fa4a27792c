"""onnxruntime's Python interface. It starts in `session`."""
