# As published by Kaufmann et al. 2023. With 0 steps it takes as many as they did.
_target_: bench.attacks.published.ua2023.Ua2023
