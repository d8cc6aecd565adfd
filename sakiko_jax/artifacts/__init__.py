"""What leaves a run, to be used without its folder.

direction        `Direction`: steering vectors, and the gate that says when to add them
exchange         `load_direction` and `save_direction`, which choose a format by a file's ending
direction_file   this package's format for a direction
foreign          other tools' formats for one
monitor          `Monitor`: probes that tell, before an agent acts, whether it needs a tool
"""
