distribution: uniform
low: 0.4
high: 1.0
pattern: random # or block
