# Fetched by torchvision when the sweep is planned. On a cluster, root must be visible to the compute nodes.
source: cifar10
root: ~/.cache/crossthreat
ladders: cifar10
