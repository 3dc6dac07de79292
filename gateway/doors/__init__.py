"""HTTP and WebSocket. Doors check who is asking, translate, and leave the rest to the runs."""
