"""Trains HiVAE in PyTorch, and exports it to ONNX."""
