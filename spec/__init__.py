"""Tools that hold mlgraph to the WebNN specification. They are not part of the installed package."""
