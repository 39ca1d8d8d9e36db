# @package _global_
# Which defence transfers best? Four methods at the full ε, against every threat at one size. Add -m seed=0,1,2.
defaults:
  - lp
  - override /model: resnet10

title: defences
rows: ["pgd:linf", "trades:linf", "mart:linf", "eat:linf+l1"]
columns: [linf, l2, l1, jpeg_linf, jpeg_l2, jpeg_l1, elastic, fog, gabor, snow, stadv, recolor, l0, patch, rotation,
          ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
eval:
  images: 500
distortions:  # sizes from the middle of each ladder
  jpeg_linf: {ladder: [0.125]}
  jpeg_l2: {ladder: [2]}
  jpeg_l1: {ladder: [8]}
  elastic: {ladder: [0.25]}
  fog: {ladder: [64/255]}
  gabor: {ladder: [12.5/255]}
  snow: {ladder: [0.015625]}
  stadv: {ladder: [0.02]}
  recolor: {ladder: [0.04]}
  l0: {ladder: [10]}
  patch: {ladder: [3]}
  rotation: {ladder: [10]}
  ua_jpeg: {ladder: [0.011764705882352941]}
  ua_elastic: {ladder: [0.25]}
  wood: {ladder: [0.05]}
  glitch: {ladder: [0.05]}
  kaleidoscope: {ladder: [0.1]}
  pixel: {ladder: [5]}
  ua_snow: {ladder: [4]}
  ua_gabor: {ladder: [0.03]}
