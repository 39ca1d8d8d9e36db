"""Distortions: each is a renderer and a feasible set. Nothing here knows a model."""
