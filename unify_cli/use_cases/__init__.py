"""The built-in use cases. They import only the public names, and nothing imports them."""
