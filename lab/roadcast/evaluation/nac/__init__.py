"""The study of NAC (n-gram arithmetic coding): context models of any array of indices."""
