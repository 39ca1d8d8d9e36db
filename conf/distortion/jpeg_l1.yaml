# ε is the total change to the DCT coefficients, in half quantisation steps.
_target_: bench.distortions.jpeg.Jpeg
label: L1-JPEG
norm: l1
ladders:
  fashion-mnist: [16, 32, 64, 128, 256, 512]
  cifar10: [2, 8, 64, 256, 512, 1024]
  imagenet100: [256, 1024, 4096, 16384, 65536, 131072]
