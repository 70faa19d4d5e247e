"""All Ray code: the session, resource plans, and the segment, train and tune graphs."""
