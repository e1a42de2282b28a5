"""Resizing and sampling images."""
