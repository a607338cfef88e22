"""Score a Completer on ModelNet40's test shapes with half of each cut away, given in a foreign frame."""

import argparse

import numpy as np
import torch

import pointurrl
from pointurrl import ops, plots
from pointurrl.data import ModelNetDataModule
from pointurrl.transforms.partial import order_by_distance

SCALE, SHIFT = 100, 5000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("root", help="of ModelNet40")
    parser.add_argument("--pictures", help="an HTML file for the first shape of each class")
    options = parser.parse_args()
    data = ModelNetDataModule(options.root)
    data.setup()
    test = data.splits["test"]
    wholes = test.__getitems__(list(range(len(test))))["points"]
    directions = torch.nn.functional.normalize(torch.randn(len(test), 3, generator=torch.Generator().manual_seed(0)))
    halves = ops.gather(wholes, order_by_distance(wholes, directions)[:, :512])
    results = pointurrl.load(options.model).completions(halves.double() * SCALE + SHIFT, 1024, up="y")
    completed = (torch.from_numpy(np.stack([result.points for result in results])) - SHIFT) / SCALE
    before, after = (ops.chamfer_distance(clouds.float(), wholes).mean() for clouds in (halves, completed))
    print(f"CD-L2 x 1000: {1000 * before:.2f} as given, {1000 * after:.2f} completed, a ratio of {after / before:.3f}")
    if options.pictures:
        firsts = np.unique(test.labels, return_index=True)[1]
        truths = wholes[firsts].double().numpy() * SCALE + SHIFT
        plots.completions_3d([results[index] for index in firsts], data.class_names, truths).save(options.pictures)


if __name__ == "__main__":
    main()
