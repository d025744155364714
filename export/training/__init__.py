"""HiVAE in torch: its lessons, its training and its export to ONNX."""
