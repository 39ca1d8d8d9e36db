# ε is the largest change to a pixel, whose values run from 0 to 255.
_target_: bench.distortions.pixel_norms.PixelNorm
label: L∞
norm: linf
allow_tiny: false
ladders:
  fashion-mnist: [2, 4, 8, 16, 32, 64]
  cifar10: [1, 2, 4, 8, 16, 32]
  imagenet100: [1, 2, 4, 8, 16, 32]
