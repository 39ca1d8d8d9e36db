# @package _global_
# The whole transfer study, sized for one GPU: normal training and nine distortions at six sizes, against all nine.
defaults:
  - override /dataset: cifar10
  - override /model: resnet10

title: study
train_rungs: [1, 2, 3, 4, 5, 6]
distortions:
  # The published ladder ends at 2560, for a targeted attack. Against an untargeted one there is little left to learn.
  l2: {ladder: [40, 80, 160, 320, 640, 1280]}
