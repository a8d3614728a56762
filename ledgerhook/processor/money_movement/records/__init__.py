"""The order and payment rows, which every package of this layer refers to."""
