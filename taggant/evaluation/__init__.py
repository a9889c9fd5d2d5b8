"""Attack copies as a buyer would, and trace the results with the code that the service uses."""
