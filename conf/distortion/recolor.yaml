# ε is the largest change to a colour, in CIELUV scaled to [0, 1]. The papers use 0.06. It needs RGB data.
_target_: bench.distortions.recolor.ReColor
label: ReColor
ladders:
  cifar10: [0.01, 0.02, 0.04, 0.06, 0.08, 0.1]
  imagenet100: [0.01, 0.02, 0.04, 0.06, 0.08, 0.1]
