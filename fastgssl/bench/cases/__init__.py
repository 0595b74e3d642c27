"""The cases that ship, one family to a module. Every module here is imported by the registry."""
