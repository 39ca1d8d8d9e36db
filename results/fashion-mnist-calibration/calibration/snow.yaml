# Calibrated against linf; snow.csv has the ATA of each size.
_target_: bench.distortions.snow.Snow
label: Snow
ladders:
  fashion-mnist: [0.00390625, 0.0078125, 0.015625, 0.03125, 0.0625, 0.125]
  cifar10: [0.001953125, 0.00390625, 0.0078125, 0.015625, 0.03125, 0.0625]
  imagenet100: [0.0009765625, 0.001953125, 0.00390625, 0.015625, 0.03125, 0.125]
