"""Text as an input: n-grams that need no download, or the tokens of a pretrained encoder."""
