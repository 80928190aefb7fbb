"""Runs compiled ranks side by side, and compares what they compute with one device."""
