# @package _global_
# The eight ImageNet-UA distortions as rows and columns, on ImageNet-100. Set dataset.root.
defaults:
  - override /dataset: imagenet100
  - override /model: resnet50

title: ua_imagenet100
rows: [none, ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
columns: [ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
train_rungs: [2]
