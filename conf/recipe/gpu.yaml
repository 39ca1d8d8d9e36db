# The standard recipe in large batches and with a short attack, which is how a GPU gets most from a small network.
small: &small  # up to 64 px
  epochs: 10
  normal_epochs: 120
  batch_size: 512
  learning_rate: 0.4
  weight_decay: 5.0e-4
  warm_up: 0.2
  drops: []
  augment: true
  ramp: 0.3
  steps: 5
shipped:
  <<: *small
  epochs: 16
  normal_epochs: 16
  augment: false
large:
  <<: *small
  epochs: 30
  batch_size: 256
  learning_rate: 0.2
  weight_decay: 1.0e-4
  ramp: 0.1
