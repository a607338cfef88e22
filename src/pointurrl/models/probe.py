"""How well frozen features tell classes apart: by a linear classifier, and by the nearest neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor


def knn_accuracy(
    train_features: Tensor, train_labels: Tensor, test_features: Tensor, test_labels: Tensor, neighbors: int = 20
) -> float:
    """Compute the test accuracy of a vote among the training features of the highest cosine, weighted as in DINO."""
    train, predictions = F.normalize(train_features.float()), []
    for rows in F.normalize(test_features.float()).split(1024):
        cosines, nearest = (rows @ train.T).topk(min(neighbors, len(train)))
        votes = cosines.new_zeros(len(rows), int(train_labels.max()) + 1)
        predictions.append(votes.scatter_add_(1, train_labels[nearest], (cosines / 0.07).exp()).argmax(dim=1))
    return (torch.cat(predictions) == test_labels).double().mean().item()


def probe_accuracy(
    train_features: Tensor, train_labels: Tensor, test_features: Tensor, test_labels: Tensor, c: float = 0.01
) -> float:
    """Compute the test accuracy of a linear SVM on standardised features (n, D) with labels (n,).

    It minimises what scikit-learn's `LinearSVC(C=c)` does, one class against the rest with the squared hinge loss, but
    for all classes in one matrix product.
    """
    train_features, test_features = train_features.cpu().float(), test_features.cpu().float()
    mean, spread = train_features.mean(dim=0), train_features.std(dim=0, correction=0).clamp_min(1e-12)
    train, test = (F.pad((rows - mean) / spread, (0, 1), value=1.0) for rows in (train_features, test_features))
    classes, positions = train_labels.cpu().unique(return_inverse=True)
    signs = 2.0 * F.one_hot(positions, len(classes)) - 1

    # Features are strongly correlated. In the basis that whitens the loss's curvature, far fewer iterations are needed.
    curvatures, directions = torch.linalg.eigh((0.1 * c * train.T @ train).double())
    basis = (directions * (1 + curvatures).rsqrt()).float()
    rotated, penalty = train @ basis, (1 / (1 + curvatures)).float()[:, None]
    weights = torch.zeros(train.shape[1], len(classes))
    optimizer = torch.optim.LBFGS([weights], max_iter=200, history_size=20, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        with torch.no_grad():
            shortfall = (1 - signs * (rotated @ weights)).clamp_min_(0)
            weights.grad = penalty * weights - 2 * c * rotated.T @ (signs * shortfall)
            return (penalty * weights.square()).sum() / 2 + c * shortfall.square().sum()

    optimizer.step(objective)
    predictions = classes[(test @ (basis @ weights)).argmax(dim=1)]
    return (predictions == test_labels.cpu()).double().mean().item()
