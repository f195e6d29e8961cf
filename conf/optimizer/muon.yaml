# Muon for the inner layers, and AdamW for the rest.
defaults:
  - adamw
  - _self_
with_muon: true
