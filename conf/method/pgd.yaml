# Madry et al. 2018: the cross-entropy of the attacked images.
_target_: bench.Method
label: PGD
