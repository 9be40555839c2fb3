"""bench/record.py, on runs whose ratios are known."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]


def record(*args):
    command = [sys.executable, "-B", ROOT / "bench/record.py", *args]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def case(name, **times):
    aims = {"target": 1.2, "mean_target": 2.5}
    figures = {
        backend: {"median_us": us} if us else {"status": "failed"} for backend, us in times.items()
    }
    return [{"name": name, "backend": backend, **aims, **each} for backend, each in figures.items()]


class Record(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name)
        (self.root / "docs").mkdir()
        self.page = self.root / "README.md"
        marked = (
            f"<!-- figures: {name} -->\n<!-- end -->\n" for name in ("summary", "onnx", "jax")
        )
        self.page.write_text("before\n" + "".join(marked))

    def add(self, commit, results, start="", **more):
        run = {"version": 1, "system": {"commit": commit}, "results": results, **more}
        (self.root / "run.json").write_text(start + json.dumps(run), encoding="utf-8")
        return record("--root", self.root, self.root / "run.json")

    def assert_shown(self, *parts):
        for part in parts:
            self.assertIn(part, self.page.read_text(encoding="utf-8"))

    def test_the_manual_is_what_the_record_gives(self):
        self.assertEqual(record("--check").stderr, "")

    def test_a_case_is_judged_by_its_fastest_peer(self):
        results = case("onnx/a", cpu=1000, onnxruntime=9000, openvino=4000)
        results += case("onnx/b", cpu=2000, onnxruntime=2000, openvino=None)
        self.add("first", results, start="\ufeff")
        self.assert_shown(
            "| `a` | 1.00 | 9.00 | 4.00 | 4.00× | 1.2× met |",
            "| `b` | 2.00 | 2.00 | **failed** | 1.00× | 1.2× **missed** |",
            "| 2 | 1.00× | 4.00× | 2.00× | 2.5× **missed** | 1 of 2 |",
            "jax -->\nThis has not been measured.",
        )

    def test_a_new_run_replaces_whole_cases(self):
        self.add("first", case("onnx/a", cpu=10, openvino=10) + case("onnx/b", cpu=1, openvino=3))
        self.add("second", case("onnx/a", cpu=5, onnxruntime=60), checked=False)
        self.assert_shown("| 2 | 3.00× | 12.0× | 6.00× | 2.5× met |", "commit first", ", unchecked")
        self.add("third", case("onnx/a", cpu=None, onnxruntime=60))
        self.assert_shown("| `a` | **failed** |", "| 2.5× **missed** | 1 of 2 |")
        self.assertNotIn("second", (self.root / "docs/results.json").read_text())

    def test_a_figure_that_was_edited_is_noticed(self):
        self.add("first", case("onnx/a", cpu=10, openvino=20))
        self.assertEqual(record("--root", self.root, "--check").returncode, 0)
        self.page.write_bytes(self.page.read_bytes().replace(b"2.00", b"3.00"))
        self.assertIn("would change README.md", record("--root", self.root, "--check").stderr)

    def test_an_unfit_run_is_refused(self):
        results = case("onnx/a", cpu=10, openvino=20)
        self.assertIn("reduced sizes", self.add("first", results, small=True).stderr)
        self.assertIn("format version 2", self.add("first", results, version=2).stderr)
        self.assertIn("no times", self.add("first", results[1:]).stderr)
        self.assertIn("no results file", self.add("first", [1]).stderr)
        self.assertFalse((self.root / "docs/results.json").exists())


if __name__ == "__main__":
    unittest.main()
