"""What packages that build on torch do. Each is known by name, installed or not."""
