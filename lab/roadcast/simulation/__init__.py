"""A seeded Monte Carlo of the link, the files that describe one, and the studies built on it."""
