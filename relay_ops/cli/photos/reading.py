"""Reading a photo of any format."""

import logging
import warnings
from pathlib import Path

from relay_ops.cli.disk import Disk, content_of
from relay_ops.cli.photos import netpbm, rasters, tiff
from relay_ops.cli.photos.photo import Photo
from relay_ops.errors import InputError

# The libraries would print their remarks on files that they go on to read rightly.
for _library in ("imagecodecs", "PIL", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_photo(path: Path, disk: Disk | None = None, *, fit_within: int | None = None) -> Photo:
    """The photo the right way up, with all its bits. `fit_within` is the longest side that it will be resized to."""
    disk = disk or Disk()
    try:
        with warnings.catch_warnings(action="ignore"):
            content = content_of(path)
            if content[:4] in tiff.SIGNATURES:
                return tiff.read(path, content, disk)
            if content[:2] in netpbm.SIGNATURES:
                return netpbm.read(path, bytes(content))
            return rasters.read(path, bytes(content), disk, fit_within)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The decoders let many kinds out of a damaged file.
        raise InputError(f"{path} cannot be read: {str(error) or 'it is damaged or truncated'}") from None
