"""MindRecord files of versions 2.0 and 3.0, read without MindSpore and without their `.db`."""
