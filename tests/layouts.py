"""Small datasets of generated shapes, written in the benchmarks' real layouts."""

import h5py
import numpy as np
from support import shape

from pointurrl.data.modelnet import CLASS_NAMES

SIZES = {"train": 4, "test": 2}
MODELNET_CLASSES = ("airplane", "bed", "chair")
BOX_FACES = (
    "3 0 1 3\n3 0 3 2\n3 4 7 5\n3 4 6 7\n3 0 5 1\n3 0 4 5\n3 2 3 7\n3 2 7 6\n3 0 2 6\n3 0 6 4\n3 1 5 7\n3 1 7 3\n"
)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_hdf5(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)


def box_corners(size):
    return [f"{x * size[0]} {y * size[1]} {z * size[2]}" for x in (0, 1) for y in (0, 1) for z in (0, 1)]


def off_box(size, header="OFF\n"):
    return f"{header}8 12 0\n" + "\n".join(box_corners(size)) + "\n" + BOX_FACES


def modelnet_items(split, per_class=None):
    """(class, id, points) of each shape. A class's shapes are the same kind of object."""
    first = 0 if split == "train" else 100
    for kind, name in enumerate(MODELNET_CLASSES):
        for number in range(first, first + (per_class or SIZES[split])):
            yield name, f"{name}_{number:04}", shape(16 * number + kind, 200).round(4)


def modelnet_meshes(root):
    """Boxes that are longest along z, with the clutter of the real archive."""
    for split in SIZES:
        for index, (name, shape_id, _) in enumerate(modelnet_items(split)):
            write(
                root / name / split / f"{shape_id}.off",
                off_box((100, 200, 900 + index), "OFF" if index % 2 else "OFF\n"),
            )
            write(root / name / split / f"._{shape_id}.off", "\0\5")
    for clutter in ("__MACOSX/train/bed_0001.off", ".DS_Store", "README.txt", "bed/.DS_Store"):
        write(root / clutter, "\0\5")
    return root


def modelnet_resampled(root):
    for split in SIZES:
        items = list(modelnet_items(split))
        write(root / f"modelnet40_{split}.txt", "".join(f"{shape_id}\n" for _, shape_id, _ in items))
        for name, shape_id, points in items:
            write(root / name / f"{shape_id}.txt", "".join(f"{x},{y},{z},0,1,0\n" for x, y, z in points))
    return root


def modelnet_hdf5(root, per_class=None):
    write(root / "shape_names.txt", "\n".join(CLASS_NAMES[40]))
    for split in SIZES:
        names, _, points = zip(*modelnet_items(split, per_class), strict=True)
        labels = np.array([[CLASS_NAMES[40].index(name)] for name in names], dtype=np.uint8)
        write_hdf5(root / f"ply_data_{split}0.h5", data=np.float32(points), label=labels)
        write(root / f"{split}_files.txt", f"data/modelnet40_ply_hdf5_2048/ply_data_{split}0.h5\n")
    return root


def shapenet55(root):
    (root / "shapenet_pc").mkdir(parents=True)
    for split, count in SIZES.items():
        names = [f"{synset}-{split}-{number}.npy" for synset in ("02691156", "04379243") for number in range(count)]
        write(root / "ShapeNet-55" / f"{split}.txt", "\n".join(names))
        for index, name in enumerate(names):
            np.save(root / "shapenet_pc" / name, shape(index + 50 * count, 300))
    return root


def shapenet_meshes(root):
    faces = "".join("f " + " ".join(str(int(i) + 1) for i in row.split()[1:]) + "\n" for row in BOX_FACES.splitlines())
    for synset in ("02691156", "04379243"):
        for number in range(10):
            vertices = "".join(f"v {corner}\n" for corner in box_corners((1, 5 + number, 2)))
            text = f"mtllib model_normalized.mtl\n{vertices}usemtl missing\n{faces}"
            write(root / synset / f"shape{number}" / "models" / "model_normalized.obj", text)
    return root
