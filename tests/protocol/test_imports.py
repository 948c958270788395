"""The core is light to import."""

import subprocess
import sys

import pytest

_IMPORT_ALL = """
import importlib, pkgutil, sys
for module in pkgutil.walk_packages(importlib.import_module(sys.argv[1]).__path__, sys.argv[1] + "."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


@pytest.mark.parametrize("package", ["roadcast.protocol", "roadcast.radio"])
def test_it_loads_no_runtime_compiler_or_picture_library(package):
    loaded = subprocess.check_output([sys.executable, "-c", _IMPORT_ALL, package], text=True).split()
    assert package in loaded
    assert not {"av", "cv2", "grpc", "numba", "onnxruntime"}.intersection(loaded)
