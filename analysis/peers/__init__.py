"""The peers, called as baselines. Install them with `make peers`."""
