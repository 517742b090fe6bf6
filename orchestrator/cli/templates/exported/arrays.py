"""Reads an image or an array. A model that was trained on either takes both."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional

from .files import cell, cropped, normalized, texts
from .settings import SETTINGS


def pixels(item: Any) -> torch.Tensor:
    """Upright, as `[channels, height, width]`: bytes, or floats from 0 to 1 for 16-bit grey."""
    from PIL import Image, ImageOps

    with contextlib.nullcontext(item) if isinstance(item, Image.Image) else Image.open(item) as it:
        image = ImageOps.exif_transpose(it)
    is_deep, is_grey = image.mode.startswith("I"), image.mode in ("1", "L", "LA")
    image = image.convert("I" if is_deep else "L" if is_grey else "RGBA")
    dtype = torch.int32 if is_deep else torch.uint8
    values = torch.frombuffer(bytearray(image.tobytes()), dtype=dtype)
    values = values.view(image.height, image.width, -1).permute(2, 0, 1)[:3]
    if len(values) == 3 and SETTINGS["refuses_colour"]:
        raise ValueError(f"{item} is in colour, but the training images were grey")
    if len(values) == 3 and SETTINGS["sample_shape"][0] == 1:
        red, green, blue = values.int()
        values = ((299 * red + 587 * green + 114 * blue + 500) // 1000).byte()[None]
    return (values / 65535 if is_deep else values).expand(SETTINGS["sample_shape"][0], -1, -1)


def array(item: Any) -> torch.Tensor:
    """With its channels first, and its missing values filled."""
    values = torch.atleast_1d(torch.as_tensor(item))
    is_image = values.dtype == torch.uint8 and SETTINGS["dtype"] == "f32" and values.dim() in (2, 3)
    has_channels_last = is_image and SETTINGS["layout"] is None and values.shape[-1] in (1, 3, 4)
    if values.dim() > 2 and (has_channels_last or SETTINGS["layout"] == "channels_last"):
        values = values.movedim(-1, 0)
    if is_image:
        return values.reshape(-1, *values.shape[-2:])
    if SETTINGS["resize"] is not None:
        raise ValueError("only images and arrays of 8-bit images are resized")
    if SETTINGS["missing"] in ("mean", "median"):
        fill = torch.tensor(SETTINGS["fill"])[:, None]
        parts = values.reshape(len(fill), -1)
        values = torch.where(parts.isnan(), fill, parts).reshape(values.shape)
    converted = values.long() if SETTINGS["dtype"] == "i64" else values.float()
    if not (converted.isfinite() if SETTINGS["dtype"] == "f32" else converted == values).all():
        raise ValueError(f"an array lacks a value, or has one that {SETTINGS['dtype']} can't hold")
    return converted


def resized(image: torch.Tensor) -> torch.Tensor:
    """The height first, since the order changes how bytes are rounded."""
    sides, size = image.shape[1:], SETTINGS["resize"]
    height, width = [it * size // min(sides) for it in sides] if isinstance(size, int) else size
    values = image[None] if SETTINGS["resizes_bytes"] else image[None].float()
    for step in [(height, sides[1]), (height, width)]:
        values = functional.interpolate(values, step, mode="bilinear", antialias=True)
    return values[0] if values.dtype == image.dtype else (values[0] + 0.5).byte()


def read(item: Any) -> dict[str, Any]:
    """One sample's fields."""
    given = cell(item, SETTINGS["image"] or "input") if isinstance(item, Mapping) else item
    is_image = isinstance(given, str | os.PathLike) or hasattr(given, "getexif")
    values = pixels(given) if is_image else array(given)
    values = values if SETTINGS["resize"] is None else resized(values)
    values = values / 255 if values.dtype == torch.uint8 else values
    has, needs = list(values.shape), SETTINGS["sample_shape"]
    sizes_vary = isinstance(SETTINGS["resize"], int) and SETTINGS["crop"] is not None
    if has != needs and not (sizes_vary and has[0] == needs[0]):
        raise ValueError(f"an item has the shape {has}, but the model is trained on {needs}")
    if len(needs) > 2 and needs == SETTINGS["shape"]:
        # In this order, a crop's padding is black.
        return {"input": normalized(cropped(values)), **texts(item)}
    for axis, size in enumerate(needs):
        values = values.narrow(axis, (has[axis] - size) // 2, size)
    return {"input": cropped(normalized(values).reshape(SETTINGS["shape"])), **texts(item)}
