# Images with their boxes in Pascal VOC's XML files.
{}
