"""Speed beside ONNX Runtime's WebGPU provider, PyTorch's CUDA graphs and llama.cpp. See docs/performance.md."""
