# @package _global_
# The field's usual table: L∞ 8/255, L2 0.5, L1 12 and their union, with a row for each and one for all three.
defaults:
  - override /dataset: cifar10
  - override /model: resnet18

title: lp
rows: [none, linf, l2, l1, linf+l2+l1]
columns: [linf, l2, l1]
train_rungs: [1]
pixel_range: 1
train:
  random_eps: false
distortions:
  linf: {ladder: [8/255]}
  l2: {ladder: [0.5]}
  l1: {ladder: [12]}
