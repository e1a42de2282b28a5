"""Relay's passes for quantised operators. Every compile runs them."""

from relay_ops.transform.quantized import CanonicalizeOps, Legalize

__all__ = ["CanonicalizeOps", "Legalize"]
