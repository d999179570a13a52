"""Running the sensors under noise."""
