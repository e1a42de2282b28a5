"""A converter for each PyTorch operator, by family."""
