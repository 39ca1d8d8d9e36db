# Zhang et al. 2019.
_target_: bench.training.methods.trades.Trades
label: TRADES
beta: 6
