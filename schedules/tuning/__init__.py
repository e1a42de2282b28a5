"""Searching a template's knobs, and the records of what was found. Nothing here imports TVM."""
