# ε is how many pixels take any colour. The papers use 20 at 32 px, and 50, 150 or 200 at 224 px.
_target_: bench.distortions.repainting.L0
label: L0
ladders:
  fashion-mnist: [1, 2, 5, 10, 20, 50]
  cifar10: [1, 2, 5, 10, 20, 50]
  imagenet100: [5, 10, 20, 50, 150, 200]
