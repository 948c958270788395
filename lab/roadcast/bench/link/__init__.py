"""The services and an x265 peer on one narrow, lossy channel. See docs/reference/network.md."""
