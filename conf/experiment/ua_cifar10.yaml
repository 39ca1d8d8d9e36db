# @package _global_
# The eight ImageNet-UA distortions as rows and columns, on CIFAR-10.
defaults:
  - override /dataset: cifar10
  - override /model: resnet56

title: ua_cifar10
rows: [none, ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
columns: [ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
train_rungs: [2]
