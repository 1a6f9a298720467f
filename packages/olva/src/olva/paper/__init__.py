"""OLVA as published (Al Chanti and Mateus, MICCAI 2021): networks, losses and algorithm."""
