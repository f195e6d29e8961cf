# Images with their boxes in YOLO's text files.
{}
