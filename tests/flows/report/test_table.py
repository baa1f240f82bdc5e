import csv
import io

from gaborflow_flows.operations.comparison import table_of
from gaborflow_flows.report.spreadsheets import table_csv
from gaborflow_flows.report.table import RecipeScore, as_latex


def ranked(recipe, rank1, splits=3, probes=30, **more):
    return RecipeScore(recipe, "random:2x3", splits, probes, 1200, rank1=rank1, rank1_std=1.26, cmc=[99.0] * 5, **more)


def paired(recipe, accuracy):
    return RecipeScore(recipe, "pairs:my_list", 10, 60, 9, accuracy=accuracy, accuracy_sem=0.5, eer=3.0)


SCORES = [ranked("a", 90.04), ranked("b", 80), paired("a", 70), paired("b", 75)]


def body(latex):
    return [line for line in latex.splitlines() if not line.startswith("%")]


def test_one_protocol_shows_every_measure_that_it_has():
    assert table_of([ranked("a", 90, eer=2.0)]) == (
        ["recipe", ">dimensions", ">rank-1 %", ">rank-5 %", ">EER %"],
        [["a", "1,200", "90.0 ± 1.3", "99.0", "2.0"]],
    )


def test_one_split_or_one_probe_in_each_has_no_spread():
    _, rows = table_of([ranked("a", 90, splits=1), ranked("b", 90, splits=30)])
    assert [row[2] for row in rows] == ["90.0", "90.0"]


def test_several_protocols_stand_side_by_side_with_the_best_in_bold():
    assert body(as_latex(SCORES, "gaborflow evaluate faces")) == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r" & \multicolumn{2}{c}{random:2x3} & \multicolumn{2}{c}{pairs:my\_list} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r"recipe & dim. & rank-1 \% & dim. & pairs right \% \\",
        r"\midrule",
        r"a & 1,200 & \textbf{90.0 $\pm$ 1.3} & 9 & 70.0 $\pm$ 0.5 \\",
        r"b & 1,200 & 80.0 $\pm$ 1.3 & 9 & \textbf{75.0 $\pm$ 0.5} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_plain_titles_name_their_protocol_when_there_are_several():
    titles, rows = table_of(SCORES)
    assert (titles[2], titles[4]) == (">random:2x3 rank-1 %", ">pairs:my_list pairs right %")
    assert rows[1] == ["b", "1,200", "80.0 ± 1.3", "9", "75.0 ± 0.5"]


def test_the_lowest_error_is_the_best():
    rows = body(as_latex([ranked("a", 90, eer=2.0), ranked("b", 90, eer=1.0)], ""))[4:6]
    assert [row.count("textbf") for row in rows] == [0, 1]
    assert r"\textbf{1.0}" in rows[1]


def test_names_stay_text_in_latex():
    lines = body(as_latex([ranked("[a]_50%&$#{\\b}--^~<\n", 90)], "a command\nof two lines"))
    assert lines[0].startswith(r"\begin{tabular}")
    assert lines[4].partition(" & ")[0] == (
        r"{[}a]\_50\%\&\$\#\{\textbackslash{}b\}-{}-\textasciicircum{}\textasciitilde{}\textless{}\textbackslash{}n"
    )


def test_the_csv_has_unrounded_numbers_and_no_formula():
    first, second = csv.DictReader(io.StringIO(table_csv([ranked("=a,b.toml", 90.04), paired("c", 70)])))
    assert [first[name] for name in ("recipe", "dimensions", "rank1", "accuracy")] == [
        "'=a,b.toml",
        "1200",
        "90.04",
        "",
    ]
    assert [second[name] for name in ("protocol", "rank1", "accuracy_sem")] == ["pairs:my_list", "", "0.5"]
