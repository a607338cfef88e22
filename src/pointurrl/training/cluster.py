"""This process's place among those that torchrun has started, and whether a scheduler has started it again."""

from os import environ


def is_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in environ and int(environ["WORLD_SIZE"]) > 1


def is_first_rank() -> bool:
    """Tell whether this is the one rank that writes to the run's folder and scores the model."""
    return not is_torchrun() or environ["RANK"] == "0"


def get_torchrun_layout() -> dict[str, int]:
    """Give the Trainer's `devices` and `num_nodes`."""
    devices = int(environ["LOCAL_WORLD_SIZE"])
    return {"devices": devices, "num_nodes": int(environ["WORLD_SIZE"]) // devices}


def is_requeued() -> bool:
    return environ.get("SLURM_RESTART_COUNT", "0") != "0"


def is_submitit() -> bool:
    return "SUBMITIT_EXECUTOR" in environ
