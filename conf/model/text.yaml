# For text: a linear model on n-grams of words and of characters. It compares pairs of texts.
{}
