# Arguments of lightning.Trainer. Add any other with +trainer.NAME=VALUE.
max_epochs: 300
max_steps: -1
max_time: null
accelerator: auto
devices: 1
strategy: auto # Several devices use ddp_spawn, or ddp under torchrun.
precision: auto # bf16-mixed where the hardware has it, else 32-true
accumulate_grad_batches: 1
gradient_clip_val: null
limit_train_batches: 1.0
limit_val_batches: 1.0
limit_test_batches: 1.0
check_val_every_n_epoch: 1
num_sanity_val_steps: 0
log_every_n_steps: 10
deterministic: false
enable_progress_bar: true
