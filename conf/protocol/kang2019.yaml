# As published by Kang et al. 2019: one random target, one start, each rung on its own, the last iterate scored.
name: kang2019
attacks:
  kang2019: {steps: 200}
checks: false
distortions:  # the whole Gabor kernel, and the published sizes at 224 px
  fog:
    ladders: {imagenet100: [128, 256, 512, 2048, 4096, 8192]}
  gabor:
    band: false
    ladders: {imagenet100: [6.25, 12.5, 25, 400, 800, 1600]}
  snow:
    ladders: {imagenet100: [0.0625, 0.125, 0.25, 2, 4, 8]}
