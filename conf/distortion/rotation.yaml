# ε is the largest angle, in degrees, and the shift grows with it. The papers use 30.
_target_: bench.distortions.rotation.Rotation
label: Rotation
ladders:
  fashion-mnist: [2, 5, 10, 15, 20, 30]
  cifar10: [2, 5, 10, 15, 20, 30]
  imagenet100: [2, 5, 10, 15, 20, 30]
