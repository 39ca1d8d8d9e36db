# As published by Kang et al. 2019.
_target_: bench.attacks.published.kang2019.Kang2019
