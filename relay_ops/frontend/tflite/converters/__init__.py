"""A converter for each TFLite operator, by family."""
