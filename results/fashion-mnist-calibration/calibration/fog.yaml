# Calibrated against linf; fog.csv has the ATA of each size.
_target_: bench.distortions.fog.Fog
label: Fog
ladders:
  fashion-mnist: [32, 64, 128, 256, 512, 1024]
  cifar10: [16, 32, 64, 128, 256, 512]
  imagenet100: [16, 32, 64, 128, 512, 1024]
