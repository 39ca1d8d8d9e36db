# ε is the side of a square of any content, in pixels. The papers use 8 at 32 px, and 20 at 224 px.
_target_: bench.distortions.repainting.Patch
label: Patch
ladders:
  fashion-mnist: [2, 3, 4, 5, 6, 8]
  cifar10: [2, 3, 4, 5, 6, 8]
  imagenet100: [4, 8, 12, 16, 20, 32]
