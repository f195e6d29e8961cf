# Images with boxes or masks in COCO's JSON: the original layout, an export, or one file.
root: null  # where the images lie; by default near the JSON file
