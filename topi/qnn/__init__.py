"""Operators on quantised data."""
