# A random search that needs no gradient. A step is one query.
_target_: bench.attacks.gradient_free.GradientFree
