"""The loop. It knows of no store, door or socket."""
