"""From a primitive graph to loop nests: fusion, loop order and layouts."""
