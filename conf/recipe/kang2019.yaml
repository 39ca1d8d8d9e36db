# As published by Kang et al. 2019: the targeted attack of protocol=kang2019, with 10 steps.
targeted: true
optimiser: {_target_: torch.optim.SGD, momentum: 0.9}
implied:  # what this recipe's name stands for in stored ids; never change it
  targeted: true
  optimiser: {_target_: torch.optim.SGD, momentum: 0.9}
distortions:  # the whole Gabor kernel, and the published sizes at 224 px
  fog:
    ladders: {imagenet100: [128, 256, 512, 2048, 4096, 8192]}
  gabor:
    band: false
    ladders: {imagenet100: [6.25, 12.5, 25, 400, 800, 1600]}
  snow:
    ladders: {imagenet100: [0.0625, 0.125, 0.25, 2, 4, 8]}
small: &cifar10
  epochs: 200
  batch_size: 32
  learning_rate: 0.1
  weight_decay: 1.0e-4
  warm_up: 0.0
  drops: [0.5, 0.75]  # epochs 100 and 150
  augment: true
  ramp: 0.0
  steps: 10
shipped: *cifar10
large:
  epochs: 90
  batch_size: 256
  learning_rate: 0.1  # 0.0125 per 32 images
  weight_decay: 1.0e-4
  warm_up: 0.05555555555555555  # 5 epochs
  drops: [0.3333333333333333, 0.6666666666666666, 0.8888888888888888]  # epochs 30, 60 and 80
  augment: true
  ramp: 0.0
  steps: 10
