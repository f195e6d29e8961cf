# AdamW, or what the model family asks for.
defaults:
  - adamw
  - _self_
name: auto
