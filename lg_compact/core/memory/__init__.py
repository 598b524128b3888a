"""What stands in the view for the messages that have left it."""
