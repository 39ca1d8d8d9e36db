"""The commands. Hydra composes the config here; everything below takes typed dataclasses."""
