"""Einsum programs laid out on a mesh, by the rules of Mesh-TensorFlow (arXiv 1811.02084)."""
