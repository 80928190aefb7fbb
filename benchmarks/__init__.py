"""Speed and memory, each against a baseline in the same run. See docs/performance.md."""
