# Muon for the inner layers and AdamW for the rest. It learns more from each step.
name: MuonAdamW
lr: auto
weight_decay: 0.01
