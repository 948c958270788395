"""Training and export, on torch. Nothing that runs a service imports this package."""
