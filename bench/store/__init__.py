"""Job identity and the files of a sweep folder. Nothing here imports PyTorch."""
