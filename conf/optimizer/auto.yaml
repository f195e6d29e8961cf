# AdamW, with Muon where the model family asks for that.
defaults:
  - adamw
  - _self_
with_muon: auto
