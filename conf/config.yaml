defaults:
  - _self_
  - dataset: imagefolder
  - loader: default
  - augment: auto
  - model: auto
  - optimizer: auto
  - scheduler: onecycle
  - trainer: default
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0       # weights, order and augmentation
resume: null  # a run folder to go on with, or auto

# Keys that every format has. A file in conf/dataset/ adds those of its format.
dataset:
  format: null            # the file in datasets/; by default, named like the YAML file
  path: null
  val_path: null
  test_path: null
  target: null            # name or position, [a,b] or a glob; by default the last; none
  drop: []                # columns to leave out
  task: auto              # auto, classification, regression, multilabel, keypoints, segmentation, detection, or a file in tasks/
  limit: null             # a quick trial on this many samples
  text: null              # a table's columns of free text: a list, or auto; null takes them only if no other input is left
  images: null            # its columns of images, likewise; both are auto where the path decides the format
  max_characters: 10000   # of a text, for its n-grams
  max_tokens: auto        # of a text, for a pretrained encoder; auto: up to 256
  window: null            # rows of a table that make one sample
  horizon: 1              # how many rows after a window its target lies
  series: null            # with a window: the column that names each row's series
  steps: null             # with a window: how many rows to forecast, from the horizon on
  known: []               # with steps: columns whose future values are known
  season: auto            # with a window: the rows in a season; auto goes by the dates or the values
  weight: null            # a column with each sample's weight
  positive: null          # the positive one of two classes; by default the second
  image_size: auto        # auto, pixels, [height, width], original
  channels: auto          # auto, 1, 3, or how many bands to keep; 4 keeps alpha
  pixel_range: auto       # [black,white] in images of more than 8 bits; by default measured
  mean: null              # by default the pretrained model's, else measured
  std: null
  transform: null         # module:callable; fixed preprocessing of a PIL image
  flip_pairs: auto        # keypoints that a flip swaps, such as [[0,1]]; auto goes by their names
  ignore_index: auto      # the mask value, or [r,g,b], that is not scored; auto: 255, unless masks are 0 and 255
  encoding: utf-8
  on_error: fail          # fail, skip
  max_skipped: 0.05       # the share of samples that skip may leave out
  max_pixels: 250000000   # in one image
  max_record_bytes: 268435456
  max_columns: 100000
  max_categories: 1000000 # in one column
  reading_version: 4      # the rules by which files are read; a stored run keeps its own

split:
  val: 0.2       # a share or a count; 0 trains on everything
  seed: 0
  shuffle: true  # false validates on the last samples
  group: null    # a column, or a pattern on the path: each group stays on one side
  time: null     # a column: the latest rows validate
  column: null   # a column with each row's part or fold; by default one that says train; none
  folds: null    # how many folds a cross-validation has
  fold: 0        # the one that validates; all, or a list, trains each and gives one result

model:
  family: null          # the file in models/; by default, named like the YAML file
  weights: null         # a checkpoint or run folder to start from
  backbone: auto        # for boxes, masks and points: a model of timm or Hugging Face, or null; auto: DINOv2 in experiment=finetune
  freeze: false         # trains the last layer alone
  unfreeze_after: null  # epochs with the last layer alone, before all layers train

optimizer:
  backbone_factor: 0.002  # the share of optimizer.lr for layers that were frozen
  with_muon: false        # whether AdamW leaves the inner layers to Muon; auto: as the model family asks

augment:
  shift: 0         # the largest shift, as a share of the image's side
  crop: 1          # the smallest share of the area that a random crop keeps
  flip: false
  vertical_flip: false
  rotate: 0        # the largest angle either way, in degrees, up to 180
  scale: 0         # the largest zoom in or out, as a share of the image's side
  color: 0         # the strength of brightness, contrast and saturation changes
  erase: 0         # the chance that a rectangle is blanked
  mixup: 0         # the alpha of MixUp, such as 0.2
  cutmix: 0        # the alpha of CutMix, such as 1
  transform: null  # module:callable, given a PIL image and any target in it; takes the preset's place

hydra:
  # feedline writes the run folder itself: Hydra would overwrite a run that is already there.
  output_subdir: null
  job:
    chdir: false
  run:
    dir: ""
  sweep:
    dir: ""
    subdir: ${hydra.job.num}_${feedline_job_name:}
