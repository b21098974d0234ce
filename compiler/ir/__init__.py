"""The two IR levels: structured ops on tensors, and loops on buffers."""
