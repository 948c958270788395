"""The NAC study: context models of any array of indices, run through the codec's range coder."""
