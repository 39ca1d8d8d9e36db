# @package _global_
# The CIFAR-10 study of Kang et al. 2019 under its own attacks, shortened for one GPU: a smaller network,
# 5 epochs in place of 200, and one training size for each distortion.
defaults:
  - cifar10_kang2019
  - override /model: resnet10

title: cifar10_kang2019_short
train_rungs: [4]
train:
  recipe: kang2019
  epochs: 5
  normal_epochs: 30
  batch_size: 512
  learning_rate: 0.4
  warm_up: 0.2
  drops: []
eval:
  images: 250
