# ε is the largest impulse, with pixel values from 0 to 1.
_target_: bench.distortions.ua.gabor.UaGabor
label: UA Gabor
ladders:
  fashion-mnist: [0.02, 0.03, 0.04]
  cifar10: [0.02, 0.03, 0.04]
  imagenet100: [0.02, 0.04, 0.06]
