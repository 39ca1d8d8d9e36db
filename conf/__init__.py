"""The Hydra configuration that ships with the package."""
