"""Scores, activations, gradients and replies, computing each shared token and lower layer once.

The entry points are in `scoring`, `gradients`, `generation`, `prefill` and `training`. Each checks
its arguments (`request`), merges rows into prefix trees (`tree`, `packing`), gives the trees to the
devices (`wave`), and takes them through the layers (`walk`). One compiled program runs one layer:
over a tree (`tree_layer`), over edited suffixes (`suffix_layer`), or for one step of `decoding`.

Words used throughout:
  row: One prompt, with its candidate replies if any.
  arm: One direction and strength of an edit. Arms are vmapped.
  node: A token of a prefix tree, which stands for that token in every sequence that shares it.
  layer: A decoder block, `models.decoder.Block`.
  block: Nodes that go through a matmul together.
  wave: The trees that the mesh holds at one time.
  stream: What passes from one layer to the next: see `Spec.stream_width`.
  state: What a token leaves in a layer for later tokens to read, such as its key and value.
  memory: What a recurrent layer keeps of all earlier tokens, in place of their states.
  chunk: Nodes that a recurrent layer takes together (`chunking`, `scan`), or that attention reads.
  suffix: A row's tokens from its first edited one on. Its prefix is the rest.
  slot: The place of one reply in a batch that is being decoded.
  lane: One token that a step of decoding computes, for one slot or for several that agree so far.
"""
