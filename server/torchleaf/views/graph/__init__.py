"""The autograd graph through a tensor, as plain data and in the forms that people read."""
