# No optimisation: random points of the same set. It measures robustness to noise, not to an adversary.
name: random
attacks:
  random: {steps: 10}
checks: false
