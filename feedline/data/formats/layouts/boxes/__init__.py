"""Images with their boxes, as COCO, Pascal VOC and YOLO lay them out."""
