# Wu et al. 2020. It wraps any method, as in method=trades+awp.
_target_: bench.training.methods.awp.Awp
label: AWP
gamma: 0.01  # with TRADES they used 0.005, after 10 epochs
after_epochs: 0
