# @package _global_
# Normal training and the nine distortions of the published table, on ImageNet-100. Set dataset.root.
defaults:
  - override /dataset: imagenet100
  - override /model: resnet50

title: imagenet100
