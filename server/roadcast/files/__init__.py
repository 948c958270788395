"""The work of the commands on files: encoding, decoding, recording and export."""
