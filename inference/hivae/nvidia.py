"""Loads NVIDIA's libraries for ONNX Runtime, says what is missing, and sets the options of its two providers."""

import ctypes
import hashlib
import io
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import onnxruntime

DRIVER, TENSORRT = ("nvcuda.dll", "nvinfer_10.dll") if sys.platform == "win32" else ("libcuda.so.1", "libnvinfer.so.10")
CUDA_OPTIONS = {"use_tf32": 0}  # TF32 would make a posterior depend on the device that happened to serve it

ShapeRanges = Mapping[str, tuple[Sequence[int], Sequence[int]]]  # the smallest and largest shape of each input


@cache
def load_cuda() -> None:
    """Loads the libraries that pip has installed, which are not on the loader's path.

    Raises LookupError with the first thing that is missing. ONNX Runtime itself would just fall back to the CPU.
    """
    try:
        driver, version = ctypes.CDLL(DRIVER), ctypes.c_int()
    except OSError:
        raise LookupError("no NVIDIA driver is installed, or a container was started without its GPU") from None
    if code := driver.cuInit(0):
        raise LookupError(f"NVIDIA's driver finds no GPU that this process may use (CUDA error {code})")
    driver.cuDriverGetVersion(ctypes.byref(version))
    if (offered := version.value // 1_000) < (needed := int(onnxruntime.cuda_version.partition(".")[0])):
        raise LookupError(f"NVIDIA's driver is for CUDA {offered}, and ONNX Runtime needs {needed}; update the driver")
    with redirect_stdout(io.StringIO()) as printed:  # which is how it reports a failure
        onnxruntime.preload_dlls()
    if missing := re.findall(r"Failed to load (\S+):", printed.getvalue()):
        raise LookupError(f"{missing[0]} is missing; install tomd with its extra: pip install '.[cuda]'")


def tensorrt_options(model: bytes, ranges: ShapeRanges) -> dict[str, object]:
    """Options with which one engine is built for every shape in the `ranges`, at once, and is kept for the next start.

    ONNX Runtime does not notice that a cached engine is of other weights or versions, so each has a folder of its own.
    """
    if find_spec("tensorrt_libs"):
        import_module("tensorrt_libs")  # which loads them
    try:
        version = ctypes.CDLL(TENSORRT).getInferLibVersion()
    except OSError:
        raise LookupError(f"{TENSORRT} is missing; install TensorRT 10") from None
    # The first is systemd's. An engine holds the weights, which may have been learned from real trips.
    caches = os.environ.get("CACHE_DIRECTORY") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tomd")
    name = f"{hashlib.sha256(model).hexdigest()[:16]}-{onnxruntime.__version__}-{version}"
    (folder := Path(caches, "tensorrt", name).expanduser()).mkdir(0o700, parents=True, exist_ok=True)
    smallest, largest = (
        ",".join(f"{name}:{'x'.join(map(str, shapes[end]))}" for name, shapes in ranges.items()) for end in (0, 1)
    )
    return {
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(folder),
        "trt_profile_min_shapes": smallest,
        "trt_profile_opt_shapes": largest,
        "trt_profile_max_shapes": largest,
    }
