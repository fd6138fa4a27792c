"""A model's inputs and outputs as the user gives and gets them: files, images, literals and random values."""
