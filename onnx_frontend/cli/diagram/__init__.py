"""The HTML page of `mlgraph inspect`, which draws a model's fused groups."""
