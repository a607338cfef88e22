"""What runs beside the training loop: seeding, saving, progress, the probe and voting."""
