# Every tenth class of the ImageNet folder at dataset.root, streamed from disk.
source: imagenet100
name: imagenet100
size: 224
ladders: imagenet100
