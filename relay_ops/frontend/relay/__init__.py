"""Relay's own files: text, JSON and parameters."""
