# ε is the length of the coarse flow field, in half image widths.
_target_: bench.distortions.ua.elastic.UaElastic
label: UA Elastic
ladders:
  fashion-mnist: [0.1, 0.25, 0.5]
  cifar10: [0.1, 0.25, 0.5]
  imagenet100: [0.1, 0.25, 0.5]
