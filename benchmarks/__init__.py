"""Speed beside the peers, in one run. See docs/performance.md."""
