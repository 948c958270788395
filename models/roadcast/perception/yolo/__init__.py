"""Ultralytics' YOLOv5u, YOLOv8, YOLO11 and YOLO26, from their ONNX exports."""
