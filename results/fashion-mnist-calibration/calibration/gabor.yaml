# Calibrated against linf; gabor.csv has the ATA of each size.
_target_: bench.distortions.gabor.Gabor
label: Gabor
band: true
ladders:
  fashion-mnist: [3.125, 6.25, 12.5, 25, 50, 100]
  cifar10: [3.125, 6.25, 12.5, 25, 50, 100]
  imagenet100: [0.390625, 0.78125, 1.5625, 6.25, 25, 100]
