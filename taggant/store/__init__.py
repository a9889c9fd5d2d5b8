"""Tables, sessions and content-addressed files."""
