"""The files that instruments save: JCAMP-DX, SPC, and folders with a file for each spectrum."""
