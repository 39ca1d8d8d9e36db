# The real AutoAttack, from the package pyautoattack. It takes linf, l2 and l1.
_target_: bench.attacks.autoattack.AutoAttack
seed: 0
