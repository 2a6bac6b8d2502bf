"""Rules about code that runs, and computes something other than was meant."""
