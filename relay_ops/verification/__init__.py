"""Checking a compiled model against the runtime that it comes from. `api` has the function that users call."""
