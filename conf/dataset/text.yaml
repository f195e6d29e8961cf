# Texts: a folder of .txt files for each class, or a text on each line, plain or gzip.
layout: auto  # auto, files (a text in each), tabs, fasttext, first_word, plain (lines without labels)
header: auto  # auto, true, false
