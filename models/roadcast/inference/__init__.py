"""ONNX Runtime sessions, for the codec and the detector."""
