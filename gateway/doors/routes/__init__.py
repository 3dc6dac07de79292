"""The HTTP routes, one class to a subject. `doors/routing.py` lists the classes."""
