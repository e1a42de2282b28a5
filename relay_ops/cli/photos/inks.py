"""CMYK photos."""

import io
from dataclasses import replace

import numpy as np

from relay_ops.cli.disk import Disk
from relay_ops.cli.messages import report
from relay_ops.cli.photos.photo import Photo


def to_rgb(photo: Photo, disk: Disk) -> Photo:
    """From four inks, and any alpha after them: to sRGB by the photo's profile, or else as ideal inks."""
    from PIL import Image, ImageCms

    transform, white = None, photo.white
    if photo.color_profile:
        try:
            profile, srgb = ImageCms.ImageCmsProfile(io.BytesIO(photo.color_profile)), ImageCms.createProfile("sRGB")
            transform = ImageCms.buildTransform(profile, srgb, "CMYK", "RGB")
        except (OSError, ImageCms.PyCMSError):
            report("note", f"the colour profile of {photo.path} is damaged or not for CMYK, so its inks count as ideal")
    if transform and photo.wide:
        report("note", f"the colour profile of {photo.path} is applied with 8 bits")

    def convert(rows: np.ndarray) -> np.ndarray:
        inks = rows[..., :4] / white
        if transform:
            image = Image.frombytes("CMYK", inks.shape[1::-1], np.rint(inks * 255).astype("uint8").tobytes())
            color = np.asarray(transform.apply(image)) / 255
        else:
            color = (1 - inks[..., :3]) * (1 - inks[..., 3:])
        return np.dstack([np.rint(color * white).astype(rows.dtype), rows[..., 4:]])

    return replace(photo.converted(convert, disk), color_profile=None)
