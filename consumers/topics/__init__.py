"""A pipeline's topics: their names, reading and writing them, and where its model stands in them."""
