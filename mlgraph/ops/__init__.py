"""The operators, one family a file: what each accepts, its validation, and its lowering to primitives."""
