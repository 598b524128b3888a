"""What is known of a model and its server: window, token count, errors and quirks. Everything here may block."""
