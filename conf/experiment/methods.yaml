# @package _global_
# The shipped methods at the full ε, as their papers train. With method=NAME, yours is the row `linf` beside them.
title: methods
rows: [none, "pgd:linf", "trades:linf", "mart:linf", "avg:linf+l1", "eat:linf+l1", linf]
train:
  random_eps: false
  ramp: 0.0
