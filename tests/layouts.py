"""Small datasets of generated shapes, written in the benchmarks' real layouts."""

import json
import pickle

import h5py
import numpy as np
from support import shape

from pointurrl.data import s3dis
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


def modelnet_fewshot(root):
    """One published fold of 3 ways and 4 shots, pickled by NumPy 1."""
    fold = {
        split: [
            (np.float32(np.hstack([points, points])), MODELNET_CLASSES.index(name), CLASS_NAMES[40].index(name))
            for name, _, points in modelnet_items(split)
        ]
        for split in SIZES
    }
    write(root / "3way_4shot" / "0.pkl", "").write_bytes(pickle.dumps(fold, 3).replace(b"numpy._core", b"numpy.core"))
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


def scanobjectnn(root):
    """Each variant has its own number of shapes: 6, 9 and 12 in each split."""
    files = ["main_split/{}_objectdataset", "main_split_nobg/{}_objectdataset"]
    for count, name in enumerate([*files, "main_split/{}_objectdataset_augmentedrot_scale75"], start=2):
        for split, first in {"training": 0, "test": 160}.items():
            labels = np.repeat([0, 4, 14], count)
            points = np.float32([shape(first + 16 * index + label, 128) for index, label in enumerate(labels)])
            write_hdf5(root / f"{name.format(split)}.h5", data=points, label=labels, mask=np.zeros(points.shape[:2]))
    return root


PART_CATEGORIES = {"02773838": (1, 4), "03797390": (11, 36)}  # Bag and mug: the label, and the first of two parts.


def part_items(split, ragged):
    """(synset, id, points, parts) of shapes whose upper half is their second part."""
    for synset, (label, first_part) in PART_CATEGORIES.items():
        for number in range({"train": 4, "val": 1, "test": 2}[split]):
            points = shape(16 * (number + 5 * len(split)) + label, 50 + 30 * number if ragged else 100).round(5)
            yield synset, f"{split}{number}", points, first_part + (points[:, 1] > np.median(points[:, 1]))


def shapenetpart_text(root):
    for split in ("train", "val", "test"):
        items = list(part_items(split, ragged=True))
        listed = [f"shape_data/{synset}/{name}" for synset, name, *_ in items]
        write(root / "train_test_split" / f"shuffled_{split}_file_list.json", json.dumps(listed))
        for synset, name, points, parts in items:
            rows = (f"{x} {y} {z} 0 1 0 {part:.6f}\n" for (x, y, z), part in zip(points, parts, strict=True))
            write(root / synset / f"{name}.txt", "".join(rows))
    return root


def shapenetpart_hdf5(root, key="pid"):
    for split in ("train", "val", "test"):
        synsets, _, points, parts = zip(*part_items(split, ragged=False), strict=True)
        labels = np.uint8([[PART_CATEGORIES[synset][0]] for synset in synsets])
        write_hdf5(root / f"ply_data_{split}0.h5", data=np.float32(points), label=labels, **{key: np.uint8(parts)})
    return root


ROOMS = ("Area_1/office_1", "Area_1/hallway_2", "Area_2/office_1", "Area_5/office_3")


def room(seed, size=(2.2, 1.4), count=200):
    """A ceiling, a floor and a wall, in that order: rows of x y z r g b label, z up."""
    rng, surfaces = np.random.default_rng(seed), []
    for label, (axis, level) in enumerate([(2, 3), (2, 0), (0, 0)]):
        points = rng.uniform(0, (*size, 3), (count, 3))
        points[:, axis] = level
        colors = rng.integers(0, 60, (count, 3)) + 90 * label
        surfaces.append(np.column_stack([(points + np.array([-7, 12, 0])).round(3), colors, np.full(count, label)]))
    return np.concatenate(surfaces)


def s3dis_raw(root):
    for seed, name in enumerate(ROOMS):
        for label, rows in enumerate(np.split(room(seed), 3)):
            text = "".join(f"{x} {y} {z} {r:.0f} {g:.0f} {b:.0f}\n" for x, y, z, r, g, b, _ in rows)
            write(root / name / "Annotations" / f"{s3dis.CLASS_NAMES[label]}_1.txt", text)
        write(root / name / "Annotations" / "Icon", "")
        write(root / name / f"{name[7:]}.txt", "1 2 3 4 5 6\n")
    return root


def s3dis_arrays(root):
    root.mkdir()
    for seed, name in enumerate(ROOMS):
        np.save(root / name.replace("/", "_"), room(seed))
    return root


def s3dis_pointcept(root):
    for seed, name in enumerate(ROOMS):
        (root / name).mkdir(parents=True)
        rows = room(seed)
        arrays = {"coord": np.float32(rows[:, :3]), "color": np.uint8(rows[:, 3:6]), "segment": np.int16(rows[:, 6:])}
        for key, array in arrays.items():
            np.save(root / name / key, array)
    return root
