"""Runs cases on real processes, which MindSpore's `msrun` starts."""
