"""The parts of an exported `model.py`, which `src/export/code.rs` picks and joins.

Joining leaves out each part's docstring and its imports of other parts, and a line that ends in
`# with PART` unless that part is there. Parts that define the same name are alternatives.
"""
