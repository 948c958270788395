"""The real protocol on a simulated clock, over models of the radios that vehicles carry."""
