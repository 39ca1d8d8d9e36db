# @package _global_
# The CIFAR-10 study of Kang et al. 2019, at every rung of their ladders. They had no fog, Gabor or snow at 32 px.
defaults:
  - override /dataset: cifar10
  - override /model: resnet56
  - override /protocol: kang2019

title: cifar10_kang2019
rows: [none, linf, l2, l1, jpeg_linf, jpeg_l2, jpeg_l1, elastic]
columns: [linf, l2, l1, jpeg_linf, jpeg_l2, jpeg_l1, elastic]
train_rungs: [1, 2, 3, 4, 5, 6]
train:
  recipe: kang2019
eval:
  images: all
