"""A class-balanced part of Fashion-MNIST (Xiao, Rasul and Vollgraf 2017; Zalando SE, MIT licence)."""

from pathlib import Path

ARCHIVE = Path(__file__).with_name("images.npz")
