# model.factory=module.function builds the network from model.args, and model.weights fills it.
source: factory
