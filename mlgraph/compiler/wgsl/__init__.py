"""WGSL as text: scalar maths, index arithmetic, and the loads and stores of each data type."""
