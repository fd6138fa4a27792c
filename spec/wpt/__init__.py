"""Runs the JavaScript of the web-platform-tests' webnn folder, unmodified, with `navigator.ml` bound to mlgraph."""
