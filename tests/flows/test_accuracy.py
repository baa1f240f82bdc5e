"""Scores on real faces, against outside figures."""

import shutil

import numpy as np
import pytest
import scipy.io

from gaborflow.recipe import shipped


def rank1(cli, source, protocol, *options):
    return {
        each["recipe"]: each["rank1"] for each in cli("evaluate", source, "--protocol", protocol, *options)["results"]
    }


@pytest.mark.parametrize(("name", "expected"), [("ORL", 66.9), ("Yale", 43.4)])
def test_pixels_give_the_published_baseline(cli, data, name, expected):
    found = rank1(cli, data / f"cai/{name}_32x32.mat", f"splits:{data}/cai/{name}/2Train", "--recipe", "pixels")
    assert found["pixels"] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("source", "protocol", "least"),
    [
        ("cai/ORL_64x64.mat", "splits:{}/cai/ORL/2Train", 97),
        ("cai/Yale_64x64.mat", "splits:{}/cai/Yale/2Train", 94),
        ("cai/YaleB_32x32.mat", "splits:{}/cai/YaleB/5Train", 99),
        ("yaleb/subset1", "probe:{}/yaleb/subset5", 98),
        ("orl", "first:2", 97.5),
        ("lfw-ten.csv", "first:5", 84),
        ("umist", "first:3", 67),
    ],
)
def test_the_default_reaches_its_scores(cli, data, source, protocol, least):
    assert rank1(cli, data / source, protocol.format(data))["default"] >= least


def test_the_theses_recipes_score_as_an_independent_implementation_does(cli, data, tmp_path):
    expected = {"gabor-eigenfaces": 78.8, "gabor-nnda": 85.0, "gabor-whitened-nnda": 87.5, "gabor-fisherfaces": 84.9}
    expected |= {"glsda": 89.0, "glltsa": 84.3, "gabor-whitened-pca": 86.1, "nnda": 80.5}
    for split in range(1, 11):
        shutil.copy(data / f"cai/ORL/2Train/{split}.mat", tmp_path)
    assert rank1(cli, data / "cai/ORL_64x64.mat", "splits:.", "--recipe", ",".join(expected)) == pytest.approx(
        expected, abs=0.5
    )


def test_with_shuffled_labels_every_recipe_scores_at_chance(cli, data, tmp_path):
    arrays = scipy.io.loadmat(data / "cai/ORL_32x32.mat")
    scipy.io.savemat(
        tmp_path / "shuffled.mat", {"fea": arrays["fea"], "gnd": np.random.default_rng(0).permutation(arrays["gnd"])}
    )
    found = rank1(cli, "shuffled.mat", "random:3x4", "--recipe", ",".join(shipped()))
    assert found == pytest.approx(dict.fromkeys(shipped(), 2.5), abs=2)


def orl_list(path, data, people, shots):
    path.write_text("".join(f"{data}/orl/s{person}/{shot}.pgm,s{person}\n" for person in people for shot in shots))
    return path


def named(cli, probes):
    return [(each["path"].split("/")[-2], each["label"]) for each in cli("identify", probes)["results"]]


def test_gabor_nnda_names_orl(cli, data, tmp_path):
    cli(
        "train",
        orl_list(tmp_path / "a.csv", data, range(1, 41), range(1, 6)),
        "--recipe",
        "gabor-nnda",
        "--stacks",
        "none",
    )
    found = cli.nearest(orl_list(tmp_path / "b.csv", data, range(1, 41), range(6, 11)))
    assert np.mean(np.array(found) == np.repeat([f"s{person}" for person in range(1, 41)], 5)) >= 0.88


def test_the_default_names_the_known_and_not_the_strangers(cli, data, tmp_path):
    cli("train", orl_list(tmp_path / "a.csv", data, range(1, 31), range(1, 6)))
    known = named(cli, orl_list(tmp_path / "b.csv", data, range(1, 31), range(6, 11)))
    strangers = named(cli, orl_list(tmp_path / "c.csv", data, range(31, 41), range(1, 11)))
    assert np.mean([truth == label for truth, label in known]) >= 0.85
    assert np.mean([label is not None for _, label in strangers]) <= 0.05


def test_orl_gives_the_same_model_in_every_layout(cli, data, tmp_path):
    clean = orl_list(tmp_path / "clean.csv", data, range(1, 41), range(1, 11))
    (excel := tmp_path / "excel.csv").write_text(
        "\ufeffORL;\nPath;Label\n" + clean.read_text().replace(",", ";") + ";\n", newline="\r\n"
    )
    answers = []
    for n, source in enumerate((data / "orl", shutil.make_archive("orl", "zip", data, "orl"), clean, excel)):
        cli("train", source, "--stacks", "none", "--workspace", f"w{n}")
        answers.append(cli.matches(data / "yale", "--only", "subject01", "--workspace", f"w{n}"))
    assert answers == [answers[0]] * 4


def test_yale_is_read_as_distributed(cli, data):
    found = cli("inspect", data / "yale", "--sheet", "sheet.png")
    assert (found["people"], found["images"], [len(group) for group in found["duplicates"]]) == (15, 165, [2] * 9)
    assert cli("inspect", data / "yale-eyes.csv")["aligned"]


@pytest.mark.parametrize(
    ("pattern", "limit"), [("yaleb/*/*/*", 1200), ("lfw/*/*_000?.jpg", 3000)], ids=["few people", "many"]
)
def test_the_rate_holds_when_the_folds_are_samples_of_a_large_set(cli, data, tmp_path, monkeypatch, pattern, limit):
    monkeypatch.setattr("gaborflow.evaluation.hold_out.REFIT_LIMIT", limit)
    monkeypatch.setattr("gaborflow_flows.runtime.cluster.THREADS_UP_TO", 10_000)
    paths = sorted(data.glob(pattern))
    left_out = set(sorted({path.parent.name for path in paths})[3::4])
    for name, strange in (("known.csv", False), ("strangers.csv", True)):
        rows = [f"{path},{path.parent.name}" for path in paths if (path.parent.name in left_out) == strange]
        (tmp_path / name).write_text("\n".join(rows))
    cli("train", "known.csv", "--stacks", "none")
    assert np.mean([label is not None for _, label in named(cli, "strangers.csv")]) <= 0.03
