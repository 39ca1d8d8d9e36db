# Calibrated against linf; gabor.csv has the ATA of each size.
_target_: bench.distortions.gabor.Gabor
label: Gabor
ladders:
  fashion-mnist: [3.125, 6.25, 12.5, 25, 50, 100]
  cifar10: [6.25, 12.5, 25, 50, 100, 200]
  imagenet100: [6.25, 12.5, 25, 400, 800, 1600]
