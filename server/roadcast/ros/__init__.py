"""The ROS 2 bridge. It runs on the user's own ROS install, and needs neither the codec nor ONNX Runtime."""
