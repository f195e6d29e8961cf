"""COCO's JSON files, for boxes and for masks."""
