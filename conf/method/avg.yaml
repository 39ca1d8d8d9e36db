# Tramèr and Boneh 2019, for a joint row such as linf+l1.
_target_: bench.training.methods.avg.Avg
label: AVG
