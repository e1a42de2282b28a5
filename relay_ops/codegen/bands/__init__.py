"""The native driver that runs a section of chains in bands, and the table that describes a section to it."""
