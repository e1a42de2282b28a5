"""What a library for a GPU needs beyond its kernels."""
