# Croce and Hein 2022: three epochs of E-AT on the L∞ row, which is trained first if need be.
_target_: bench.training.methods.eat.Eat
label: E-AT fine-tuned
train:
  start_from: linf
  epochs: 3
  learning_rate: 0.05  # 0.01 for a large network
  drops: [0.3333333333333333, 0.6666666666666666]
  warm_up: 0.0
  ramp: 0.0
