# ε is the length of the vector of blend weights.
_target_: bench.distortions.ua.pixel.Pixel
label: Pixel
ladders:
  fashion-mnist: [1, 5, 10]
  cifar10: [1, 5, 10]
  imagenet100: [3, 5, 10]
