# Rice et al. 2020. It wraps any method, as in method=pgd+early_stopping.
_target_: bench.training.methods.early_stopping.EarlyStopping
label: early stopping
steps: 10  # of the attack that picks the epoch
