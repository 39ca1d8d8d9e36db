"""Loads the user's code, and fingerprints the source and the files that it depends on."""
