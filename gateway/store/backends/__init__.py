"""The databases that can hold a store. Each implements `Store` in `store/base.py`."""
