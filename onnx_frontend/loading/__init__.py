"""From a file to a `model.Graph`, or to an error that names the fault. It starts in `reader`."""
