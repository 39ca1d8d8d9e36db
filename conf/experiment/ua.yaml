# @package _global_
# The eight ImageNet-UA distortions as rows and columns, trained at their medium size, on whichever data is chosen.
title: ua
rows: [none, ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
columns: [ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
train_rungs: [2]
