"""Relay's ways to build and run a module, as a thin layer over `relay.compile`."""
