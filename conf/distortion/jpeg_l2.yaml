# ε is the length of the change to the DCT coefficients, in half quantisation steps.
_target_: bench.distortions.jpeg.Jpeg
label: L2-JPEG
norm: l2
ladders:
  fashion-mnist: [1, 2, 4, 8, 16, 64]
  cifar10: [0.25, 0.5, 1, 2, 4, 8]
  imagenet100: [8, 16, 32, 64, 128, 256]
