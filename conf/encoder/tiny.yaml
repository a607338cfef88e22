# For CPUs.
defaults: [base]
width: 128
depth: 4
heads: 4
embedder_width: 32
