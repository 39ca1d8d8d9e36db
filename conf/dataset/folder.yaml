# dataset.root holds train/ and val/ or test/, each with a folder of images per class.
source: folder
