"""Finding objects in a picture with a YOLOv8 detector on ONNX Runtime."""

from roadcast.perception.detections import Detections
from roadcast.perception.detector import Detector
from roadcast.perception.network import DetectorError

__all__ = ["Detections", "Detector", "DetectorError"]
