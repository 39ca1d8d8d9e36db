# ε is the furthest that a pixel moves along each axis, in pixels.
_target_: bench.distortions.elastic.Elastic
label: Elastic
ladders:
  fashion-mnist: [0.03125, 0.0625, 0.125, 0.25, 0.5, 1]
  cifar10: [0.125, 0.25, 0.5, 1, 2, 8]
  imagenet100: [0.25, 0.5, 2, 4, 8, 16]
