# @package _global_
# Transfer between the distortions of 2019 (trained at rung 4 of 6) and of 2023 (at rung 2 of 3).
title: both_generations
rows: [none, linf, l2, l1, jpeg_linf, jpeg_l2, elastic, fog, gabor, snow,
       ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
columns: [linf, l2, l1, jpeg_linf, jpeg_l2, elastic, fog, gabor, snow,
          ua_jpeg, ua_elastic, wood, glitch, kaleidoscope, pixel, ua_snow, ua_gabor]
