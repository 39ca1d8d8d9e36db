# @package _global_
# The table of experiment=lp with stAdv and ReColor, at the sizes of MultiRobustBench (Dai et al. 2023).
defaults:
  - lp

title: multirobust
rows: [none, linf, l2, l1, linf+l2+l1, stadv, recolor]
columns: [linf, l2, l1, stadv, recolor]
distortions:
  stadv: {ladder: [0.05]}
  recolor: {ladder: [0.06]}
