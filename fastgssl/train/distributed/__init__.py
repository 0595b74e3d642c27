"""A step that is spread over several processes or several chunks, and how it is stopped."""
