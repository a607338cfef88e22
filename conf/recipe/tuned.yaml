# The best that we have measured on validation data: see docs/method.md. Its values are in _recipes/*/tuned.yaml.
name: tuned
