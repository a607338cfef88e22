# The best that we have measured. So far nothing tried has beaten the paper's values: see docs/method.md.
defaults: [paper]
name: tuned
