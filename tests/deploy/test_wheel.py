import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_all_three_packages_and_their_data(faces, tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "tests", "*.egg-info", "__pycache__", "gaborflow-workspace")
    source, site = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored), tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    script = """
import gaborflow, gaborflow_storage, gaborflow_flows.cli as cli
assert all("/site/" in module.__file__ for module in (gaborflow, gaborflow_storage, cli))
cli.main()
"""
    arguments = ["evaluate", faces, "--protocol", "first:2", "--report", "report.html", "--no-prefect", "--json"]
    output = subprocess.check_output(
        [sys.executable, "-c", script, *arguments], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert json.loads(output)["results"][0]["rank1"] == 100
    assert "Cumulative match" in (tmp_path / "report.html").read_text()
    page = Path("gaborflow_flows/service/page")
    assert sorted(os.listdir(site / page)) == sorted(os.listdir(ROOT / "flows" / page))
