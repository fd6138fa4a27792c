"""The intermediate representation: a dozen primitives over symbolic shapes, and their meaning in numpy."""
