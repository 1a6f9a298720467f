"""Divergence optimisation (Yu, Hashimoto and Ushiku, CVPR 2021)."""
