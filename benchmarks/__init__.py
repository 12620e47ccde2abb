"""Speed and memory beside the peers. Every ratio comes from one run on one machine."""
