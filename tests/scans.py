"""Generated shapes in the files and folders that users have."""

from pathlib import Path

import laspy
import numpy as np
import pye57
import pypcd4
import trimesh
from support import shape

from pointurrl.data.shapes import generate_shape

MAP_OFFSET = np.array([512695.12, 5648349.89, 310.0])
CLASSES = {"airplane": 0, "bowl": 3, "shelf": 11}
FORMATS = (".npy", ".xyz", ".ply", ".csv", ".npz", ".las", ".pcd")


def ply_text(xyz, extra=(), kind="float"):
    """`extra` has (type, name, values) for each further property."""
    properties = [*((kind, axis, values) for axis, values in zip("xyz", xyz.T, strict=True)), *extra]
    header = ["ply", "format ascii 1.0", f"element vertex {len(xyz)}"]
    header += [f"property {kind} {name}" for kind, name, _ in properties]
    rows = zip(*(values.tolist() for *_, values in properties), strict=True)
    return "\n".join([*header, "end_header", *(" ".join(map(str, row)) for row in rows)]) + "\n"


def save(path, xyz, colors=None, labels=None):
    """Write a cloud with the format's own library, where it has one. Colours are from 0 to 255."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    named = {} if colors is None else dict(zip(("red", "green", "blue"), colors.T, strict=True))
    named |= {} if labels is None else {"label": labels}
    table = np.column_stack([xyz, *named.values()])
    if suffix == ".npy":
        np.save(path, table)
    elif suffix == ".npz":
        np.savez(path, points=xyz, **{k: v for k, v in {"colors": colors, "labels": labels}.items() if v is not None})
    elif suffix in (".xyz", ".txt"):
        np.savetxt(path, table, "%.15g")
    elif suffix == ".csv":
        np.savetxt(path, table, "%.15g", ",", header=",".join(["x", "y", "z", *named]), comments="")
    elif suffix == ".ply":
        path.write_text(ply_text(xyz, [("int" if k == "label" else "uchar", k, v) for k, v in named.items()]))
    elif suffix in (".las", ".laz"):
        header = laspy.LasHeader(point_format=6 if colors is None else 7, version="1.4")
        header.offsets, header.scales = xyz.min(axis=0), [1e-6] * 3
        scan = laspy.LasData(header)
        scan.xyz = xyz
        for name, values in named.items():
            scan["classification" if name == "label" else name] = values if name == "label" else 257 * values
        scan.write(path)
    elif suffix == ".pcd":
        columns = dict(zip("xyz", xyz.T, strict=True))
        columns |= {} if colors is None else {"rgb": pypcd4.PointCloud.encode_rgb(colors.astype(np.uint8))}
        columns |= {} if labels is None else {"label": labels.astype(np.int32)}
        types = [values.dtype.type for values in columns.values()]
        pypcd4.PointCloud.from_points(list(columns.values()), list(columns), types).save(path)
    elif suffix == ".e57":
        columns = {f"cartesian{axis}": values.copy() for axis, values in zip("XYZ", xyz.T, strict=True)}
        columns |= {f"color{name.title()}": values.copy() for name, values in named.items() if name != "label"}
        with pye57.E57(str(path), "w") as file:
            file.write_scan_raw(columns)
    return path


def save_box(path, size=(1, 2, 3)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    trimesh.creation.box(size).export(path)
    return Path(path)


def objects(root, layout="{name}", counts=(5, 5, 5)):
    """Three classes in mixed formats, sizes and units. `layout` may also have a {split}."""
    for (name, label), count in zip(CLASSES.items(), counts, strict=True):
        for number in range(count):
            folder = root / layout.format(name=name, split="test" if number < 2 else "train")
            cloud = shape(16 * number + label, 200 + 50 * number) * (1 + 9 * number) + number
            save(folder / f"{name} {number}{FORMATS[(number + label) % len(FORMATS)]}", cloud)
    (root / "README.txt").write_text("Scans of 2024\n")
    return root


def labelled_objects(root, count=5):
    """Tables whose tops have the label 6 and whose legs have 2: in a field, or in a file beside them."""
    for number in range(count):
        xyz, parts = generate_shape(13, 300, np.random.default_rng(number))
        labels = np.where(parts == parts.min(), 6, 2)
        if number % 2:
            np.savetxt(save(root / f"table{number}.xyz", xyz).with_suffix(".labels"), labels, "%d")
        else:
            save(root / f"table{number}{'.las' if number else '.ply'}", xyz, labels=labels)
    return root


def tile(seed, side=40.0, density=6):
    """A generated survey, z up in map coordinates: ground (2), trees (5) and houses (6). Gives points and classes."""
    rng = np.random.default_rng(seed)
    xyz = rng.random((int(side * side * density), 3)) * [side, side, 0.05]
    classes = np.full(len(xyz), 2)
    for x, y in np.mgrid[5:side:10, 5:side:10].reshape(2, -1).T:
        across, height = abs(xyz[:, :2] - (x, y) - rng.uniform(-1, 1, 2)), rng.uniform(4, 8)
        if rng.random() < 0.5:
            inside = across.max(axis=1) < 3
            xyz[inside, 2] += height - 0.4 * across[inside, 0]
            classes[inside] = 6
        else:
            inside = (np.hypot(*across.T) < 3) & (rng.random(len(xyz)) < 0.7)
            xyz[inside, 2] += rng.uniform(2, height, inside.sum())
            classes[inside] = 5
    return xyz + MAP_OFFSET + (seed * side, 0, 0), classes


def tiles(root, count=4):
    for seed in range(count):
        xyz, classes = tile(seed)
        save(root / f"tile{seed}.laz", xyz, labels=classes)
    return root


def measured_objects(root):
    names = [path.name for path in objects(root).glob("*/*")]
    (root / "sizes.csv").write_text("".join(["file,mass\n", *(f"{name},{len(name)}\n" for name in names)]))
    return root
