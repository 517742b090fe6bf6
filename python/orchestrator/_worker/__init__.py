"""Python's objects as the parts of a worker. The extension module in Rust calls these."""
