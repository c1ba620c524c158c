"""Keys, grants and pins, and the files that hold them."""
