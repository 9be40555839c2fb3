"""Passes arrays from NumPy and safetensors through Gradplan's readers and writers, and back.

    python tests/crosscheck/tensor_files.py build/bin/gradplan

It needs numpy, ml_dtypes and safetensors.
"""

import itertools
import pathlib
import subprocess
import sys
import tempfile
import zipfile

import ml_dtypes
import numpy as np
import safetensors.numpy

# Each NumPy type, and the dtype that Gradplan holds it in.
HELD_AS = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "bool": "bool",
    "uint8": "u8",
    "int8": "i8",
    "int16": "i16",
    "uint16": "u16",
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
}
SHAPES = [(), (5,), (2, 0, 3), (3, 4), (2, 3, 1, 4)]


def make_arrays():
    random = np.random.default_rng(0)
    arrays = {}
    for dtype, shape in itertools.product(HELD_AS, SHAPES):
        values = random.uniform(-100, 100, shape)
        if "int" in dtype:
            limits = np.iinfo(dtype)
            values = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        arrays[f"{dtype}/é{len(shape)}"] = np.asarray(values).astype(dtype)
    return arrays


def identity_model(arrays):
    lines = ["gradplan graph 1"]
    for i, (name, array) in enumerate(arrays.items()):
        kind = f"{HELD_AS[array.dtype.name]}{list(array.shape)}"
        lines += [f'%x{i} = input "{name}" : {kind}', f'%y{i} = output "{name}" %x{i} : {kind}']
    return "\n".join([*lines, "end"])


def big_endian(array):
    return (
        array if array.dtype == ml_dtypes.bfloat16 else array.astype(array.dtype.newbyteorder(">"))
    )


def write_version(version):
    def write(path, arrays):
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.lib.format.write_array(member, array, version)

    return write


def write_changed(change):
    return lambda path, arrays: np.savez(path, **{k: change(v) for k, v in arrays.items()})


WRITERS = {
    "plain.npz": write_changed(np.asarray),
    "fortran.npz": write_changed(lambda array: np.array(array, order="F")),
    "big-endian.npz": write_changed(big_endian),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "version2.npz": write_version((2, 0)),
    "version3.npz": write_version((3, 0)),
    "plain.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
}
READERS = {"out.npz": np.load, "out.safetensors": safetensors.numpy.load_file}


def check_odd_safetensors(command, folder):
    """What Gradplan cannot hold must not keep it from the rest of a file."""
    x = {"x": np.arange(3, dtype=np.float32)}
    odd = {"nine": np.zeros((1,) * 9, np.float32), "nul\0": np.zeros(1, np.float32)}
    safetensors.numpy.save_file(x | odd, folder / "odd.safetensors", {"a\0": "b\0c"})
    (folder / "model").write_text(identity_model(x))
    files = [folder / "model", f"--input=x={folder}/odd.safetensors", "--out", folder / "x.npy"]
    subprocess.run([command, "run", *files], check=True)
    assert np.array_equal(np.load(folder / "x.npy"), x["x"])
    print("ok  nine axes and NULs")


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    arrays = make_arrays()
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "model").write_text(identity_model(arrays))
        for (source, write), (target, read) in itertools.product(WRITERS.items(), READERS.items()):
            write(folder / source, arrays)
            files = [folder / "model", "--input", folder / source, "--out", folder / target]
            subprocess.run([sys.argv[1], "run", "--backend=interp", *files], check=True)
            results = read(folder / target)
            for key, array in arrays.items():
                result = results[key]
                if array.dtype == ml_dtypes.bfloat16:
                    result = result.view(array.dtype)
                assert result.dtype == array.dtype, (source, target, key)
                assert np.array_equal(result, array), (source, target, key)
            print(f"ok  {source} to {target}: {len(arrays)} arrays")
        check_odd_safetensors(sys.argv[1], folder)


if __name__ == "__main__":
    main()
