"""Operators that stop a call whose sizes or data are wrong."""
