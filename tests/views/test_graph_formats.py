"""Each format draws the whole graph, and keeps the user's text as text."""

import json
import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import program, report
from torchleaf.views.graph.building import graph_of
from torchleaf.views.graph.json import as_json
from torchleaf.views.graph.layout import lay_out
from torchleaf.views.graph.mermaid import as_mermaid
from torchleaf.views.graph.svg import as_svg
from torchleaf.views.graph.text import as_lines
from torchleaf.views.tensors import bindings

KEY = '</text><b>"]&`$$\x1b[31m\u202e重み'
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def graph():
    body = f"""
        held = {{}}
        held['{KEY}'] = torch.ones(3, requires_grad=True).cuda()
        held['{KEY}'].sum().backward()
        print(held['{KEY}'].grad)
    """
    examined = report(program(body))
    return graph_of(examined, bindings(examined.analysis)[0])


def test_svg(graph):
    picture = as_svg(graph)
    root = ElementTree.fromstring(picture)
    assert picture.isascii()
    tags = {element.tag.removeprefix(SVG) for element in root.iter()}
    assert tags == {"svg", "title", "rect", "text", "g", "path"}
    nodes = root.findall(".//*[@data-node]")
    assert [node.get("data-node") for node in nodes] == ["0", "1", "2", "3"]
    assert "</text><b>" in "".join(nodes[1].itertext())
    assert "重み" in "".join(nodes[1].itertext())


def test_mermaid(graph):
    lines = as_mermaid(graph).splitlines()
    labels = [found[1] for line in lines if (found := re.fullmatch(r' +n\d\["(.*)"\]:::\w+', line))]
    assert len(labels) == len(graph.nodes)
    for label in labels:
        assert re.fullmatch(r"[\w .,()=']*", re.sub(r"<br>|^<b>|</b>|#\d+;", "", label), re.ASCII)
    assert "#60;#47;text#62;" in labels[1] and "#36;#36;" not in labels[1]
    assert [line.strip() for line in lines if "==>" in line] == [
        "n0 ==> n1",
        "n1 ==> n2",
        "n2 ==> n3",
    ]


def test_text(graph):
    lines = as_lines(graph)
    assert all(line.text.isprintable() for line in lines)
    assert {line.node for line in lines} == {None, 0, 1, 2, 3}


def test_json(graph):
    data = json.loads(json.dumps(as_json(graph)))
    assert [node["role"] for node in data["nodes"]] == ["leaf", "lost", "result", "backward"]
    assert data["edges"][0] == {"from": 0, "to": 1, "gradient": "yes", "loops": False}


@st.composite
def boxes_and_links(draw):
    sizes = draw(
        st.lists(st.tuples(st.integers(20, 300), st.integers(20, 99)), min_size=1, max_size=12)
    )
    pairs = list(combinations(range(len(sizes)), 2))
    return sizes, draw(st.lists(st.sampled_from(pairs), max_size=20)) if pairs else []


@settings(max_examples=50, deadline=None)
@given(boxes_and_links())
def test_boxes_fit_and_never_overlap_and_links_lead_down(case):
    sizes, links = case
    boxes, routes, width, height = lay_out(sizes, links, 400)
    for box in boxes:
        assert -0.01 < box.left < width - box.width + 0.01 and 0 <= box.top <= height - box.height
    for a, b in combinations(boxes, 2):
        left, right = sorted((a, b))
        assert a.top != b.top or left.left + left.width < right.left
    for (upper, lower), route in zip(links, routes, strict=True):
        assert route[0][1] == boxes[upper].top + boxes[upper].height < route[-1][1]
        assert route[-1][1] == boxes[lower].top
        assert 0 < route[-1][0] - boxes[lower].left < boxes[lower].width
