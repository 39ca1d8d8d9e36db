# An untargeted attack with falling steps, and a rate that rises and then falls to zero. One entry per kind of data.
shipped:  # the part of Fashion-MNIST, sized for the demo
  epochs: 4
  normal_epochs: 8
  batch_size: 64
  learning_rate: 0.08
  weight_decay: 5.0e-4
  warm_up: 0.2
  drops: []
  augment: false
  ramp: 0.0
  steps: 5
small:  # up to 64 px
  epochs: 30
  batch_size: 128
  learning_rate: 0.1
  weight_decay: 5.0e-4
  warm_up: 0.2
  drops: []
  augment: true
  ramp: 0.3  # at full size from the start, the largest rungs collapse to one class
  steps: 10
large:
  epochs: 90
  batch_size: 256
  learning_rate: 0.1
  weight_decay: 1.0e-4
  warm_up: 0.05
  drops: []
  augment: true
  ramp: 0.1
  steps: 10
