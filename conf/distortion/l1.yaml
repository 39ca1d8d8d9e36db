# ε is the total change over the image, with pixel values from 0 to 255.
_target_: bench.distortions.pixel_norms.PixelNorm
label: L1
norm: l1
ladders:
  fashion-mnist: [195, 390, 780, 1560, 3120, 6240]
  cifar10: [195, 390, 780, 1560, 6240, 24960]
  imagenet100: [9562.5, 19125, 76500, 153000, 306000, 612000]
