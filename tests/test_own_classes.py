"""Classes as researchers write them come back from a checkpoint as they were, or are refused before training."""

import pytest
import torch
from support import ENCODER, PRETRAIN, REPOSITORY, SMALL, bare_trainer, small_data

import pointurrl
from pointurrl import Classifier, InputError, Pretrainer
from pointurrl.data import SyntheticDataModule
from pointurrl.nn import Encoder, Encoding
from pointurrl.objectives import Redundancy

CLASSIFY = ["experiment=classify_modelnet40", "data=synthetic", *SMALL, "data.num_train=48", "data.num_test=16"]


def _store(model):
    trainer = bare_trainer(limit_train_batches=1, limit_val_batches=0)
    trainer.fit(model, small_data())
    trainer.save_checkpoint("a.ckpt")
    return "a.ckpt"


class Mlp(Encoder):
    def __init__(self, widths, depth=None):
        widths.insert(0, 3)
        super().__init__(widths[-1], num_patches=8, patch_size=8)
        self.repeats = depth or 1
        self.layers = torch.nn.Sequential(*map(torch.nn.Linear, widths, widths[1:]))

    def encode(self, patches):
        return Encoding(self.repeats * self.layers(patches.points).amax(dim=2), None, patches.centers)


class Tempered(Classifier):
    def __init__(self, encoder, temperature=1.0, *arguments, **options):
        super().__init__(encoder, *arguments, **options)
        self.temperature = temperature


def test_none_a_changed_list_and_arguments_passed_on_by_position_come_back():
    model = Tempered(Mlp([8, 16]), 2.0, 16)
    loaded = pointurrl.load(_store(model))
    assert (loaded.temperature, loaded.num_classes, loaded.encoder.repeats, len(loaded.encoder.layers)) == (2, 16, 1, 2)
    with pytest.raises(InputError, match=r"a\.ckpt cannot be built: Mlp.*'num_patches'"):
        pointurrl.load("a.ckpt", num_patches=4)


def test_keys_that_would_come_back_as_text_are_refused():
    with pytest.raises(InputError, match=r"cannot store the argument \{2: 100\}"):
        _store(Tempered(ENCODER, {2: 100}, 16))


class Renamed(Classifier):
    def __init__(self, backbone, num_classes, **options):
        super().__init__(backbone, num_classes, **options)


def test_a_task_may_call_its_encoder_what_it_likes():
    run = pointurrl.train(*CLASSIFY, "model._target_=test_own_classes.Renamed")
    assert pointurrl.load(run.folder, num_patches=8).encoder.num_patches == 8
    assert pointurrl.evaluate(run.folder, "encoder.num_patches=8").model.encoder.num_patches == 8


class Plain(Pretrainer):
    def __init__(self, encoder):
        super().__init__(encoder)


class Fixed(SyntheticDataModule):
    def __init__(self, num_points, batch_size):
        super().__init__(num_train=48, num_test=16, num_points=num_points, batch_size=batch_size)


def test_a_constructor_without_options_loses_no_setting(tmp_path):
    for group, text in (("model", "Plain"), ("data", "Fixed\nnum_points: 64\nbatch_size: 8")):
        (tmp_path / "own" / group).mkdir(parents=True)
        (tmp_path / "own" / group / "own.yaml").write_text(f"_target_: test_own_classes.{text}")
    words = [
        "--config-dir=own",
        "experiment=pretrain_shapenet",
        "model=own",
        "data=own",
        *SMALL,
        "probe.every_n_epochs=0",
    ]
    with pytest.raises(InputError, match=r"mask\.mean=0\.9 would have no effect: the constructor of Plain"):
        pointurrl.train(*words, "mask.mean=0.9")
    with pytest.raises(InputError, match="Plain takes no objectives"):
        pointurrl.train(*words, "+objective.a._target_=pointurrl.objectives.Redundancy")
    with pytest.raises(InputError, match=r"no key data\.num_train: Fixed takes.*Give its constructor \*\*options"):
        pointurrl.train(*words, "+data.num_train=8")
    assert pointurrl.train(*words, "seed=5").model.trainer.datamodule.seed == 5


def test_objectives_are_neither_merged_nor_joined_by_built_in_ones_unasked():
    with pytest.raises(InputError, match="choose one file"):
        pointurrl.train(*PRETRAIN, f"--config-dir={REPOSITORY / 'examples'}", "+objective=[view_agreement,other]")
    with pytest.raises(InputError, match="temperature must be given to its objective"):
        Pretrainer(ENCODER, objectives={"own": Redundancy()}, temperature=0.1)
    joined = Pretrainer(ENCODER, objectives={"own": Redundancy()}, contrastive_weight=0)
    assert list(joined.objectives) == ["reconstruction", "own"]
