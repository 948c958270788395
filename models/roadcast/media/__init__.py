"""Pictures, video and data sets in; upright 8-bit RGB arrays out."""
