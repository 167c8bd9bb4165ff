"""The homography network: the shipped ONNX file and the code that trains it."""
