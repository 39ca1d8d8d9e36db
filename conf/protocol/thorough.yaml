# The standard search at full length on every rung, then the gradient-free search on all survivors.
name: thorough
attacks:
  search: {steps: 1000, min_steps: 1000, every_rung: true}
  gradient_free: {steps: 1000}
checks: true
