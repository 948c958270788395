"""Where in a picture the bytes go."""
