"""The torch code behind the families. It is imported only when a detector is loaded."""
