"""The parts of `model_predict.py`. They import neither torch nor the rest of feedline.

`assembly.py` copies the definitions that a model needs into one file, so no two may share a name.
Of a table such as `RULES`, it keeps only the entries that the model uses.
"""
