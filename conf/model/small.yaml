# Three strided convolutions and two linear layers, for a CPU.
arch: small
