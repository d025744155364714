"""Reads a ROS map: the YAML file and the image that map_server and nav2_map_server load."""

import math
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
import yaml
from msgspec import Meta, Struct
from PIL import Image, UnidentifiedImageError

from tomd.clients.errors import TomdError
from tomd.export.maps.grid import OccupancyGrid
from tomd.inference.arrays import Array

_Share = Annotated[float, Meta(ge=0, le=1)]
_UNKNOWN_GREY = 205  # what map_saver writes for unknown space


class _Metadata(Struct):
    image: str
    resolution: Annotated[float, Meta(gt=0, le=100)]
    origin: tuple[float, float, float]  # x, y and yaw of the image's lower left corner
    negate: bool = False
    occupied_thresh: _Share = 0.65
    free_thresh: _Share = 0.196
    mode: Literal["trinary", "scale", "raw"] = "trinary"


def read_ros_map(path: Path) -> OccupancyGrid:
    """Only the cells that are known to be free can be walked on."""
    about = _read_metadata(path)
    image = path.parent / about.image
    try:
        with Image.open(image) as picture:
            shade, opaque = _shades(picture)
    except (UnidentifiedImageError, Image.DecompressionBombError, OSError, ValueError) as error:
        raise TomdError(f"{path}: its image {image} cannot be read: {error}") from error
    if about.mode == "raw":  # a pixel is a percentage, and anything above 100 is unknown
        free = shade < 100 * about.free_thresh
    else:
        free = (shade if about.negate else 255 - shade) < 255 * about.free_thresh
    if about.mode == "trinary":
        # Many saved maps have a free_thresh of 0.25, by which their own unknown space would be free.
        free &= shade != _UNKNOWN_GREY
    if not (free := free & opaque).any():
        raise TomdError(f"{path}: no cell of {about.image} is free; check negate and free_thresh")
    x, y, yaw = about.origin
    return OccupancyGrid(np.ascontiguousarray(free[::-1].T), about.resolution, (x, y), yaw)


def _read_metadata(path: Path) -> _Metadata:
    try:
        fields = yaml.load(path.read_bytes(), yaml.BaseLoader)  # all text, as YAML 1.1 takes 5e-2 for text anyway
        if isinstance(fields, dict) and "mode" in fields:
            fields["mode"] = str(fields["mode"]).lower()
        about = msgspec.convert(fields, _Metadata, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise TomdError(f"{path} is not a ROS map: {error}") from error
    if not all(map(math.isfinite, about.origin)):
        raise TomdError(f"{path}: origin must be three numbers, x, y and yaw")
    if about.free_thresh > about.occupied_thresh:
        raise TomdError(f"{path}: free_thresh is above occupied_thresh")
    return about


def _shades(picture: Image.Image) -> tuple[Array, Array]:
    """Each pixel's mean of red, green and blue, from 0 to 255, and whether it is opaque."""
    if picture.mode.startswith("I"):  # 16 bits
        return np.asarray(picture, np.float32) / 257, np.array(True)
    pixels = np.asarray(picture.convert("RGBA"))
    return pixels[..., :3].mean(-1, np.float32), pixels[..., 3] == 255
