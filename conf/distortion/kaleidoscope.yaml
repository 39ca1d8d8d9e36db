# ε is the largest change to a shape's colour or an outline, with pixel values from 0 to 1.
_target_: bench.distortions.ua.kaleidoscope.Kaleidoscope
label: Kaleidoscope
ladders:
  fashion-mnist: [0.05, 0.1, 0.15]
  cifar10: [0.05, 0.1, 0.15]
  imagenet100: [0.05, 0.1, 0.15]
