"""A trained neural network, from an ONNX file, as an embedding."""
