"""The ladder search, the protocols, and the checks on a measurement."""
