"""From a graph and a target to a program. Nothing here needs a device."""
