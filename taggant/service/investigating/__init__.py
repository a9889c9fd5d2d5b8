"""Evidence, cases and their exports."""
