# ε is the furthest that a ring moves, in half image widths.
_target_: bench.distortions.ua.wood.Wood
label: Wood
ladders:
  fashion-mnist: [0.03, 0.05, 0.1]
  cifar10: [0.03, 0.05, 0.1]
  imagenet100: [0.03, 0.05, 0.1]
