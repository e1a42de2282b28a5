"""Photo files, as arrays of levels."""

from relay_ops.cli.photos.photo import WIDE_LEVEL, Photo, bands, with_color_of
from relay_ops.cli.photos.reading import read_photo
from relay_ops.cli.photos.writing import FORMATS, encode_photo

__all__ = ["FORMATS", "WIDE_LEVEL", "Photo", "bands", "encode_photo", "read_photo", "with_color_of"]
