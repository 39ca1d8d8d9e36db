# ε is the length of the vector of the flakes' fourth roots.
_target_: bench.distortions.ua.snow.UaSnow
label: UA Snow
ladders:
  fashion-mnist: [3, 4, 5]
  cifar10: [3, 4, 5]
  imagenet100: [10, 15, 25]
