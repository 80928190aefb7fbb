"""Turns MindSpore's refusal to compile into a short message that leads to the fix."""
