def shown(cell: object) -> str:
    """A table's cell as text."""
    return f"{cell:.3g}" if isinstance(cell, float) else "" if cell is None else str(cell)
