from xml.etree import ElementTree

import pytest

from gaborflow_flows.report.drawing import MARKERS, Chart, Series, draw

SVG = "{http://www.w3.org/2000/svg}"
NAMES = ["_first", "<b>x & y", r"$\frac$ 5%", "张伟", "Zoë"]


def chart(names, kind="points"):
    return Chart("name", "Title", "x", "y", [Series(name, [1, 2], [n, n + 1]) for n, name in enumerate(names)], kind)


def test_an_svg_has_its_own_legend_with_the_names_as_text():
    texts = [each.text for each in ElementTree.fromstring(draw(chart([*NAMES, "a\x07"]), "svg")).iter(f"{SVG}text")]
    assert texts[-6:] == [*NAMES, r"a\x07"]


def test_a_pdf_embeds_a_truetype_font_and_is_the_same_each_time():
    pdf = draw(chart(NAMES), "pdf")
    assert pdf.startswith(b"%PDF")
    assert b"/FontFile2" in pdf
    assert pdf == draw(chart(NAMES), "pdf")


@pytest.mark.parametrize("kind", ["rates", "scatter"])
def test_every_series_has_a_shape_of_its_own(kind):
    svg = ElementTree.fromstring(draw(chart(map(str, range(len(MARKERS))), kind), "svg"))
    shapes = {f"#{path.get('id')}": path.get("d") for path in svg.iter(f"{SVG}path")}
    legend = svg.find(f".//{SVG}g[@id='legend_1']")
    used = {shapes[use.get("{http://www.w3.org/1999/xlink}href")] for use in legend.iter(f"{SVG}use")}
    assert len(used) == len(MARKERS)
