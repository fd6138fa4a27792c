"""Speed beside ONNX Runtime's WebGPU provider and PyTorch. See docs/performance.md."""
