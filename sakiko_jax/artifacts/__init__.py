"""What leaves a run, to be used without its folder.

direction        `Direction`: steering vectors, and the gate that says when to add them
exchange         `load_direction` and `save_direction`, which choose a format by a file's ending
direction_file   this package's format for a direction
foreign          what other tools' formats for one share, and IBM's .svec
gguf_file        llama.cpp's
torch_file       bare tensors, and lm-evaluation-harness's hooks
fix              `Fix`: one entrant of a repair run, and how it is applied
fix_file         its format
fix_loading      `load_fix`, which finds one in a folder or says why there is none
identity         tells the model that a fix was tested on from any other
trial            a fix on unlabelled traffic, for `sakiko try`
monitor          `Monitor`: probes that tell, before an agent acts, whether it needs a tool
origin           verifies the run folder that a loader reads from
comparison       compares a stored file with the one that its run gives now
"""
