"""Photo files, as arrays of samples."""

from relay_ops.cli.photos.photo import Photo
from relay_ops.cli.photos.reading import read_photo
from relay_ops.cli.photos.writing import FORMATS, write_photo

__all__ = ["FORMATS", "Photo", "read_photo", "write_photo"]
