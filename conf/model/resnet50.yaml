# torchvision's ResNet-50, with a 3×3 stem for images up to 64 px. The published ImageNet-100 study uses it.
arch: resnet50
