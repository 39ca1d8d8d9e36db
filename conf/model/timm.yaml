# Any timm architecture, named by model.arch. model=timm/NAME sets both.
source: timm
