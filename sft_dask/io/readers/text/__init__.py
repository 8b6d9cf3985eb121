"""Files of text: tables with any separator, word vectors and svmlight."""
