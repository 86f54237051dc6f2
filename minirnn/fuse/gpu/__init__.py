"""A program on the GPU. scan.py is the place to start."""
