# @package _global_
# 9,000 training and 2,000 test images of Fashion-MNIST, padded to 32 px. They ship with the package.
dataset:
  source: shipped
  ladders: fashion-mnist
eval:
  images: 200
