# Fetched by torchvision when the sweep is planned. On a cluster, root must be visible to the compute nodes.
source: fashion-mnist-full
root: ~/.cache/crossthreat
ladders: fashion-mnist
