"""Real servers on this machine, with no Docker and no root, and the demo that uses them."""
