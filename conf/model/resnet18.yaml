# torchvision's ResNet-18, with a 3×3 stem for images up to 64 px.
arch: resnet18
