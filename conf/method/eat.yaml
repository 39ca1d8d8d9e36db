# Croce and Hein 2022, for a joint row such as linf+l1.
_target_: bench.training.methods.eat.Eat
label: E-AT
