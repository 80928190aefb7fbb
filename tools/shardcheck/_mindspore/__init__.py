"""The only code that touches MindSpore's private API. It runs in workers, not in the caller."""
