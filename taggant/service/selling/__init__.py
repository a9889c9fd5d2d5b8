"""Models, buyers and their copies."""
