"""How `mlgraph check` compares results with a reference's, and finds the nodes at fault."""
