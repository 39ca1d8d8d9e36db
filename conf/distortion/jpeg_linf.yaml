# ε is the largest change to a DCT coefficient, in half quantisation steps.
_target_: bench.distortions.jpeg.Jpeg
label: L∞-JPEG
norm: linf
ladders:
  fashion-mnist: [0.0625, 0.125, 0.25, 0.5, 1, 2]
  cifar10: [0.03125, 0.0625, 0.125, 0.25, 0.5, 1]
  imagenet100: [0.0625, 0.125, 0.25, 0.5, 1, 2]
