"""Goals from movement: a site's trained HiVAE network, run one step at a time on ONNX Runtime."""
