# Calibrated against linf; fog.csv has the ATA of each size.
_target_: bench.distortions.fog.Fog
label: Fog
ladders:
  fashion-mnist: [4, 8, 16, 32, 64, 128]
  cifar10: [2, 4, 32, 128, 256, 512]
  imagenet100: [128, 256, 512, 2048, 4096, 8192]
