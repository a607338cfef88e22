distribution: truncated_normal
mean: 0.55
std: 0.25 # 0: the ratio is always the mean
low: 0.4
high: 1.0
pattern: random # or block
