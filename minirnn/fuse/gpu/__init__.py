"""Running a program on the GPU.

scan.py does the large products before and after the loop over time. The loop itself is either in Python, with a launch
for each stage of each step (per_step.py), or inside one kernel (persistent.py, written by persistent_source.py).
"""
