# Random points of the set. A step is one point at each rung.
_target_: bench.attacks.random_points.RandomPoints
