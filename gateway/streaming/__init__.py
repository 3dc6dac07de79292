"""Pure: bytes become events, fragments become whole calls, and a history stays valid."""
