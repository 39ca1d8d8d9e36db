# @package _global_
# Normal training and the nine distortions of the published table, on CIFAR-10.
defaults:
  - override /dataset: cifar10
  - override /model: resnet56

title: cifar10
