"""The Hydra configs, shipped as `pointurrl.conf`."""
