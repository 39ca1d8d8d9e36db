# ε is the length of the change, with pixel values from 0 to 255.
_target_: bench.distortions.pixel_norms.PixelNorm
label: L2
norm: l2
ladders:
  fashion-mnist: [20, 40, 80, 160, 320, 640]
  cifar10: [40, 80, 160, 320, 640, 2560]
  imagenet100: [150, 300, 600, 1200, 2400, 4800]
