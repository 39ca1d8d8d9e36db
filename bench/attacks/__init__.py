"""The interface of an attack, the one PGD step, and a file per attack. None of them records a verdict."""
