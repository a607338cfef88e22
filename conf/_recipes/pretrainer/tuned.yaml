optimizer: muon
contrastive_weight: 0.0
field_weight: 1.0
redundancy_weight: 0.003
max_decoded: 12
