_target_: slenderness.Slenderness
hidden_width: 64
lr: 1.0e-3
