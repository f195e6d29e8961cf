"""Train a model: `python train.py dataset=imagefolder loader.num_workers=6`."""

import sys

from feedline.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
