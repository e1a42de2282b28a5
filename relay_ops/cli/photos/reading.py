"""Reading a photo of any format."""

import logging
import warnings
from pathlib import Path

from relay_ops.cli.photos import netpbm, rasters, tiff
from relay_ops.cli.photos.photo import Photo
from relay_ops.errors import InputError

# The libraries would print their remarks on files that they go on to read rightly.
for _library in ("imagecodecs", "PIL"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_photo(path: Path, *, fit_within: int | None = None) -> Photo:
    """The photo the right way up, with all its bits. `fit_within` is the longest side that it will be resized to."""
    try:
        with warnings.catch_warnings(action="ignore"):
            content = path.read_bytes()
            if content.startswith(tiff.SIGNATURES):
                return tiff.read(path, content)
            if content.startswith(netpbm.SIGNATURES):
                return netpbm.read(path, content)
            return rasters.read(path, content, fit_within)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The decoders let many kinds out of a damaged file.
        raise InputError(f"{path} cannot be read: {str(error) or 'it is damaged or truncated'}") from None
