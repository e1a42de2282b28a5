"""`relay.compile` and its model, which builds specialised modules in the background."""
