"""The intermediate representation: element types, specs, primitives and graphs."""
