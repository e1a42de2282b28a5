"""Changing the layouts that tensors are held in."""
