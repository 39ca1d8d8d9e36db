# Wang et al. 2020.
_target_: bench.training.methods.mart.Mart
label: MART
beta: 5  # 6 for a WideResNet
