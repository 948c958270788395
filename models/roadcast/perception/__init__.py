"""Finding objects in a picture: the `Detector` interface, and YOLO on ONNX Runtime."""

from roadcast.perception.detections import Detections
from roadcast.perception.detector import Detector
from roadcast.perception.errors import DetectorError

__all__ = ["Detections", "Detector", "DetectorError"]
