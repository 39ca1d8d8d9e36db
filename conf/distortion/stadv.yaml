# ε is the furthest that a pixel moves along each axis, in halves of the image's side. The papers use 0.05.
_target_: bench.distortions.stadv.StAdv
label: stAdv
ladders:
  fashion-mnist: [0.005, 0.01, 0.02, 0.03, 0.05, 0.1]
  cifar10: [0.005, 0.01, 0.02, 0.03, 0.05, 0.1]
  imagenet100: [0.0002, 0.0008, 0.003, 0.0125, 0.025, 0.05]
