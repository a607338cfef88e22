optimizer: muon
pooling: mean
patch_share: 0.5
dropout: 0.2
label_smoothing: 0.2
