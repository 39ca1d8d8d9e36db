# Finds each image's breaking point on the ladder, by gradient steps with restarts.
_target_: bench.attacks.search.attack.Search
