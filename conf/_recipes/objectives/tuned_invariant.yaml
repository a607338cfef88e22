scan_strength: 1.0
scan_contrast_weight: 1.0
field_weight: 0.0 # It needs objects that share their axes.
redundancy_weight: 0.0
max_decoded: 8
