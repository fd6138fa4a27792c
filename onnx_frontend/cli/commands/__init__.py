"""The subcommands, one a file.

A subcommand is a function that returns a Status. Its name is the subcommand's, its docstring is the help, and its
parameters are the options, annotated for typer. To add one, list it in COMMANDS. `app` gives it `--debug`, and turns
what it raises into a message and an exit status.
"""

from onnx_frontend.cli.commands import bench, cache, chat, check, devices, inspect, run, tune

# In the order in which --help lists them.
COMMANDS = (devices.devices, run.run, inspect.inspect, check.check, bench.bench, tune.tune, chat.chat, cache.cache)
