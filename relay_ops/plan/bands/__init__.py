"""Running chains of kernels on a few rows of an image at a time."""
