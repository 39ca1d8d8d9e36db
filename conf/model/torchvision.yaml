# Any torchvision architecture, named by model.arch. model=torchvision/NAME sets both.
source: torchvision
