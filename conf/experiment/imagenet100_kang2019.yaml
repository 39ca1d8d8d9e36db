# @package _global_
# The ImageNet-100 study of Kang et al. 2019, at every rung of their ladders. Set dataset.root.
defaults:
  - override /dataset: imagenet100
  - override /model: resnet50
  - override /protocol: kang2019

title: imagenet100_kang2019
rows: [none, linf, l2, l1, jpeg_linf, jpeg_l2, jpeg_l1, elastic, fog, gabor, snow]
columns: [linf, l2, l1, jpeg_linf, jpeg_l2, jpeg_l1, elastic, fog, gabor, snow]
train_rungs: [1, 2, 3, 4, 5, 6]
train:
  recipe: kang2019
eval:
  images: all
