# Weight averaging, as in Gowal et al. 2020. It wraps any method, as in method=trades+ema.
_target_: bench.training.methods.ema.Ema
label: EMA
decay: 0.995
