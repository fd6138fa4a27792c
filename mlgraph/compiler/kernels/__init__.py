"""Writes the shader of each fused group, as its schedule says."""
