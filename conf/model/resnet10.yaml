# @package _global_
# Few, wide layers that suit a GPU's tensor cores, for 32 px. It brings its own recipe, unless train.recipe names another.
model:
  arch: resnet10
train:
  recipe: gpu
