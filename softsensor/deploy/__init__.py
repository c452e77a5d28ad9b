"""ONNX export and the OPC UA client."""
