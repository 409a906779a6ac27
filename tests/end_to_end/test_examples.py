"""The examples, the code in the README and the docs, and what an import loads."""

import inspect
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from zo_plugins import ZOMinimaxSampler

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED = sorted(ROOT.glob("tests/fixtures/programs-*/*.md"))
PAGES = [page for page in MANUAL + RELEASED if "```python" in page.read_text()]


def python(*arguments, cwd=ROOT):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("examples/truss.py", r"(?s)(379\.6\d lb.*compression\[1, 14\].*){3}"),
        ("examples/controller.py", r"(?s)Converged.*sensitivity\[4, 4, "),
        ("examples/subgroup_tuning.py 14", r"(?s)value: 0\.[67]\d*, feasible.*Certified"),
        ("examples/staffing.py 600", r"(?s)95% confidence.*, feasible.*late callers"),
        ("examples/model_front.py 8", r"(?s)value: 0\.\d+, \d+, .*best trials"),
        ("examples/truss_front.py", r"(?s)weight per sway.*gives 3[89]\d lb"),
        ("examples/thresholds.py", r"value: 0\.1[678]\d*, feasible"),
        ("examples/bit_widths.py", r"value: [234]\.\d*, feasible"),
        ("examples/dispatch.py", r"(?s)value: 3029\d\.\d*, feasible.*without 21-22: load on 23-24"),
        ("examples/million.py --backend numpy", r"value: 5\.8463\d*, feasible"),
        ("examples/pairwise.py --steps 300", r"0\.9\d\d in the test"),
        ("examples/fairness.py", r"(?s)Converged.*, feasible"),
        ("adapters/optunahub/samplers/zo_minimax/example.py", r"value: -(2|1\.99999\d*), feasible"),
    ],
)
def test_example(command, expected, monkeypatch, capsys):
    """In this process, which has the libraries loaded already."""
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")
    assert re.search(expected, capsys.readouterr().out)


def test_the_hub_package_follows_the_registry(monkeypatch, capsys):
    folder = ROOT / "adapters/optunahub/samplers/zo_minimax"
    _, head, text = (folder / "README.md").read_text().split("---\n", 2)
    assert re.findall(r"^(\w+):", head, re.M) == [
        "author",
        "title",
        "description",
        "tags",
        "optuna_versions",
        "license",
    ]
    assert re.findall(r"^## (.*)", text, re.M) == ["Abstract", "APIs", "Installation", "Example", "Others"]
    assert all(f"`{name}`" in text for name in inspect.signature(ZOMinimaxSampler).parameters)
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert ", feasible" in capsys.readouterr().out


@pytest.mark.slow
def test_the_dask_example():
    assert re.search(r"value: 379\.61\d*, feasible", python("examples/on_dask.py"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ngspice"), reason="ngspice is not installed")
def test_the_circuit_example():
    printed = python("examples/circuit.py", "--workers", 1, "--runs", 200)
    assert re.search(r"value: 1\.[67]\d*e-08, feasible", printed)
    assert "stage3.c2=" in printed


@pytest.mark.skipif(not shutil.which("ngspice"), reason="ngspice is not installed")
def test_the_corners_example():
    assert re.search(
        r"of the 128 scenarios have run at x", python("examples/corners.py", "--simulations", 20).replace("\n", " ")
    )


def test_the_circuit_example_says_how_to_get_its_simulator():
    done = subprocess.run([sys.executable, "examples/circuit.py"], cwd=ROOT, env={"PATH": ""}, capture_output=True)
    assert b"apt-get install ngspice" in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    """A page's blocks run in order, as one program. Their assertions are the test."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert "assert " in code
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})


def test_importing_the_core_loads_no_front_end():
    loaded = python("-c", "import sys, zo_plugins; print(*sys.modules)").split()
    assert not {"optuna", "nevergrad", "cupy", "torch", "jax", "matplotlib", "pandas"} & set(loaded)
