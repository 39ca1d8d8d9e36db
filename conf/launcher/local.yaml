# A job per GPU, or as many as fill the cores.
kind: local
