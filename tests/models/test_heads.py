import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from support import ENCODER, bare_trainer, shape, small_data
from torch.testing import assert_close

import pointurrl
from pointurrl import Classifier, InputError, PartSegmenter, PointEncoder, SemanticSegmenter, ops
from pointurrl.data.shapes import PART_NAMES
from pointurrl.models import segmenter
from pointurrl.models.metrics import ClassMean, ClassScores, shape_iou
from pointurrl.nn import SegmentationHead, heads
from pointurrl.rebuilding import describe

PARTS = [len(parts) for parts in PART_NAMES.values()]
HEADS = {
    "classifier": lambda encoder, **options: Classifier(encoder, num_classes=16, **options),
    "parts": lambda encoder, **options: PartSegmenter(encoder, PARTS, **options),
    "semantic": lambda encoder, **options: SemanticSegmenter(encoder, sum(PARTS), **options),
}


def plain_interpolation(queries, centers, values):
    distances, nearest = torch.cdist(queries.double(), centers.double()).square().topk(3, largest=False)
    weights = 1 / (distances + 1e-8)
    return (ops.gather(values, nearest) * (weights / weights.sum(2, keepdim=True)).float()[..., None]).sum(2)


def test_the_fast_segmentation_head_is_the_plain_one(device):
    head = SegmentationHead(token_width=10, channels=6, context_width=4, num_classes=5, unit=2, dropout=0).to(device)
    points, context = torch.randn(3, 20, 6, device=device), torch.randn(3, 4, device=device)
    centers, tokens = points[:, :7, :3], torch.randn(3, 7, 10, device=device, requires_grad=True)

    def layer(name, inputs):
        return getattr(head, f"{name}_norm")(getattr(head, name)(inputs).mT).relu().mT

    local = layer(
        "second", layer("first", torch.cat([points, plain_interpolation(points[..., :3], centers, tokens)], 2))
    )
    shared = torch.cat([tokens.amax(1), tokens.mean(1), context], 1)[:, None].expand(-1, 20, -1)
    plain = head.to_logits(layer("refine", layer("fuse", torch.cat([local, shared], 2))))
    fast = head(points, centers, tokens, context)
    assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(out.square().sum(), [tokens, *head.parameters()]) for out in (fast, plain))
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_the_fast_dropout_is_dropout(rate):
    dropped = heads._dropout(torch.ones(20001, 7), rate)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert_close((dropped == 0).float().mean(dim=0), torch.full((7,), rate), atol=0.015, rtol=0)
    assert_close(dropped.T.corrcoef(), torch.eye(7), atol=0.03, rtol=0)


def test_head_sizes_are_the_published_ones():
    with torch.device("meta"):
        bare = {"class_token": False}
        models = Classifier(None, 40), Classifier(None, 15), PartSegmenter(bare), SemanticSegmenter(bare)
    sizes = [sum(parameter.numel() for parameter in model.parameters()) for model in models]
    assert sizes == [22_099_752, 22_093_327, 27_063_730, 27_020_301]


def test_class_scores_of_a_worked_case():
    scores = ClassScores(4)
    scores.update(torch.tensor([0, 0, 1, 3]), torch.tensor([0, 0, 0, -1]))
    scores.update(torch.tensor([1, 2]), torch.tensor([1, 1]))
    found = scores.compute()
    # Class 2 is only predicted and class 3 never occurs.
    assert_close(found["iou"], torch.tensor([2 / 3, 1 / 3, 0, 0]))
    assert_close([found["accuracy"], found["mean_accuracy"], found["miou"]], list(torch.tensor([3 / 5, 7 / 12, 1 / 4])))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_class_scores_match_scikit_learn(pairs):
    predicted, truth = torch.tensor(pairs).T
    found = ClassScores(5)(predicted, truth)
    assert found["confusion"].tolist() == reference.confusion_matrix(truth, predicted, labels=range(5)).tolist()
    miou = reference.jaccard_score(truth, predicted, labels=range(5), average="macro", zero_division=0)
    recall = reference.recall_score(truth, predicted, labels=truth.unique(), average="macro")
    assert (found["miou"].item(), found["mean_accuracy"].item()) == pytest.approx((miou, recall))


def test_part_scores_of_a_worked_case():
    own_parts = torch.tensor([[1, 1, 1, 0, 0], [0, 0, 0, 1, 1], [0, 0, 0, 1, 1]], dtype=torch.bool)
    truth = torch.tensor([[0, 0, 1, 1], [3, 3, -1, -1], [3, 3, 3, 3]])
    predicted = torch.tensor([[0, 1, 1, 1], [3, 3, 4, 4], [3, 4, 4, 4]])
    # A part that is absent on both sides scores 1, and padding counts for nothing.
    expected = torch.tensor([(1 / 2 + 2 / 3 + 1) / 3, 1, (1 / 4 + 0) / 2])
    assert_close(shape_iou(predicted, truth, own_parts), expected)
    found = ClassMean(3)(expected, torch.tensor([0, 2, 2]))
    assert_close(found["overall"], expected.mean())
    assert_close(found["class_mean"], (expected[0] + 9 / 16) / 2)


def test_class_weights_follow_the_counts_and_stay_finite():
    assert_close(SemanticSegmenter(ENCODER, 3, class_counts=[800, 100, 0]).class_weights, torch.tensor([1.0, 2, 1]))


@pytest.fixture(scope="module", params=HEADS)
def trained(request):
    torch.manual_seed(0)
    model, trainer = HEADS[request.param](ENCODER, lr=1e-2, dropout=0), bare_trainer(max_epochs=8)
    trainer.fit(model, small_data(num_train=96, augmentation="none"))
    return model, trainer


def predict(model, inputs, category="chair"):
    return model.predict(inputs, category) if isinstance(model, PartSegmenter) else model.predict(inputs)


def test_a_head_learns_with_a_bare_trainer_and_loads_from_its_path(trained):
    model, trainer = trained
    assert trainer.callback_metrics["train/accuracy"] > 3 / model.num_classes
    trainer.save_checkpoint("model.ckpt")
    loaded = pointurrl.load("model.ckpt")
    assert (type(loaded), loaded.class_names, describe(loaded)) == (type(model), model.class_names, describe(model))
    np.testing.assert_array_equal(predict(loaded, shape(5)), predict(model, shape(5)))


def test_predictions_cover_every_point_in_any_frame_and_order(trained, monkeypatch):
    (model, _), cloud, order = trained, shape(5, 700), np.random.default_rng(0).permutation(700)
    expected = predict(model, cloud)
    monkeypatch.setattr(segmenter, "_CPU_POINTS", 99)
    moved, _ = predict(model, [np.vstack([cloud[order] * 37 + 5e6, [np.nan] * 3]), shape(1)])
    if isinstance(model, Classifier):
        assert expected.tolist() == [moved] == model.predict_proba(cloud).argmax(1).tolist()
    else:
        assert moved.tolist() == [*expected[order], -1]
    if isinstance(model, PartSegmenter):
        assert all(model.class_names[label].startswith("lamp_") for label in predict(model, cloud, "Lamp"))
        for wrong in ("cat", None, 16, ["chair", "lamp"], []):
            with pytest.raises(InputError, match="categor"):
                predict(model, cloud, wrong)


def test_test_scores_are_those_of_predict(trained):
    model, data = trained[0], small_data(batch_size=5)
    scores = bare_trainer().test(model, data, verbose=False)[0]
    clouds = [data.splits["test"].store[index] for index in range(16)]
    predicted = predict(model, [cloud.points for cloud in clouds], [cloud.label for cloud in clouds])
    if isinstance(model, Classifier):
        assert scores["test/accuracy"] == pytest.approx(np.mean(predicted == np.arange(16)))
    elif isinstance(model, SemanticSegmenter):
        assert model.confusion.sum() == 16 * 128
        assert scores["test/accuracy"] == pytest.approx(np.mean(np.equal(predicted, [c.point_labels for c in clouds])))
    else:
        ious = [
            reference.jaccard_score(
                cloud.point_labels, labels, labels=own.nonzero()[:, 0], average="macro", zero_division=1
            )
            for cloud, labels, own in zip(clouds, predicted, model.own_parts, strict=True)
        ]
        assert scores["test/instance_miou"] == pytest.approx(np.mean(ious))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.filterwarnings("ignore:Found .* in eval mode")
def test_a_frozen_encoder_stays_as_it_is(device, head, frozen):
    encoder = PointEncoder(**ENCODER)
    before = {name: value.clone() for name, value in encoder.state_dict().items()}
    trainer = bare_trainer(
        max_epochs=2, accelerator=device, precision="bf16-mixed", gradient_clip_val=10, limit_train_batches=2
    )
    trainer.fit(HEADS[head](encoder, freeze_encoder=frozen), small_data(val_fraction=0.3))
    assert {torch.equal(value.cpu(), before[name]) for name, value in encoder.state_dict().items()} == {frozen}
    assert trainer.callback_metrics["train/loss"].isfinite()
    bare_trainer(limit_train_batches=1).fit(pointurrl.Pretrainer(encoder, queue_size=8), small_data())
    assert not torch.equal(encoder.class_token, before["class_token"])


def test_a_head_of_the_wrong_size_is_refused():
    with pytest.raises(InputError, match="16 classes are not the model's 40"):
        bare_trainer().fit(Classifier(ENCODER, 40), small_data())


def test_logits_come_from_the_class_token_and_the_maximum():
    model, points = Classifier(ENCODER | {"class_token": False}, 3).eval(), torch.randn(2, 64, 3)
    tokens, class_token, _ = model.encoder(points)
    assert_close(model(points), model.head(torch.cat([class_token, tokens.amax(1)], 1)))
