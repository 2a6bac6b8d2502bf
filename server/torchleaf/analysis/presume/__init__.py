"""The typical caller: what is presumed where the code shows nothing."""
