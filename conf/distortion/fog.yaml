# ε is the brightness of the thickest fog, with pixel values from 0 to 255.
_target_: bench.distortions.fog.Fog
label: Fog
ladders:
  fashion-mnist: [4, 8, 16, 32, 64, 128]
  cifar10: [2, 4, 32, 128, 256, 512]
  imagenet100: [128, 256, 512, 2048, 4096, 8192]
