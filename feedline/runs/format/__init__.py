"""The one owner of what a run folder stores.

Every stored key is spelled out in a reader and a writer here, so that renaming a field elsewhere
cannot change the format. `migrations.py` brings older content up to date.
"""

FORMAT_VERSION = 1
