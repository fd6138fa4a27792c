"""The intermediate representation: primitives over symbolic shapes, and their meaning in numpy."""
