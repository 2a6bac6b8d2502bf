"""A slice holds only the settings that it reads, and still does what the program does."""

import pytest

from tests.probe.probing import probed, sliced

START = """\
import argparse, copy, dataclasses, json, os, torch
from types import SimpleNamespace
"""
DICT = "cfg = {'width': 3, 'password': 'hunter2'}\n"
NET = """
class Net(torch.nn.Module):
    def __init__(self, options):
        super().__init__()
        self.options = options
    def forward(self):
        return self.options['width']
"""


def program(settings, width):
    return f"{START}{settings}\nw = torch.ones({width}, requires_grad=True)  # here\n"


def slice_of(tmp_path, settings, width):
    """Also checks the probe's answer against the whole program."""
    text, whole = program(settings, width), {}
    exec(text, whole)
    result = probed(tmp_path, text)
    assert result.status == "observed", f"{result.summary}\n{result.slice.body}"
    assert result.tensor["shape"] == list(whole["w"].shape)
    return result.slice.script


@pytest.mark.parametrize(
    ("settings", "width"),
    [
        (DICT, "cfg['width']"),
        (DICT, "cfg.get('width', 1)"),
        (DICT, "3 if 'width' in cfg else 1"),
        (DICT + "other = {**copy.deepcopy(cfg), 'depth': 2}", "other['width']"),
        (DICT + "args = argparse.Namespace(**cfg)", "args.width"),
        (DICT + "def size(n, options): return n * options['width']", "size(2, cfg)"),
        (DICT + "def size(options=cfg): return options['width']", "size()"),
        (DICT + NET, "Net(cfg)()"),
        (DICT + NET, "Net(options=cfg)()"),
        (DICT + "outer = {'inner': cfg}", "outer['inner']['width']"),
        ("cfg: dict = dict(width=3, password='hunter2')", "cfg['width']"),
        ("cfg = SimpleNamespace(width=3, password='hunter2')", "getattr(cfg, 'width')"),
        ("cfg = {'net': {'width': 3, 'key': 'hunter2'}, 'db': ['hunter2']}", "cfg['net']['width']"),
        ("cfg = {'a': {'width': 3, 'key': 'hunter2'}}\nname = 'a'", "cfg[name]['width']"),
        ("key = 'hunter2'\ncfg = {'width': 3, 'url': f'me:{key}'}", "cfg['width']"),
        ("cfg = {'width': 3, 'key': os.environ.get('KEY', 'hunter2')}", "cfg['width']"),
        ("cfg = {}\ncfg['width'] = 3\ncfg['password'] = 'hunter2'", "cfg['width']"),
        ("cfg = {}\ncfg.update({'width': 3, 'a': 'hunter2'}, b='hunter2')", "cfg['width']"),
        ("def settings(): return {'width': 3, 'key': 'hunter2'}", "settings()['width']"),
        ("class Cfg:\n    half = 2\n    width = 2 * half\n    key = 'hunter2'", "Cfg.width"),
        ("class A:\n    key = 'hunter2'\nclass B(A):\n    width = 3", "B().width"),
        (
            "@dataclasses.dataclass\nclass Cfg:\n    a: str = 'hunter2'\n    width: int = 1\n"
            "    b: str = ''",
            "Cfg('', 3, b='hunter2').width",
        ),
    ],
)
def test_unread_entries_are_left_out(tmp_path, settings, width):
    assert "hunter2" not in slice_of(tmp_path, settings, width)


@pytest.mark.parametrize(
    ("settings", "width"),
    [
        (DICT, "len(cfg)"),
        (DICT, "len(cfg.keys())"),
        (DICT, "len(json.dumps(cfg))"),
        (DICT, "len(f'{cfg}')"),
        (DICT, "len(cfg['pass' + 'word'])"),
        (DICT, "len(dict(**cfg))"),
        (DICT, "len([cfg][0])"),
        (DICT + "def size(**all): return len(all)", "size(**cfg)"),
        (DICT + "def size(*all): return len(all[0])", "size(cfg)"),
        (DICT + "def size(): return cfg", "len(size())"),
        (DICT + "outer = {'inner': cfg}", "len(list(outer.values())[0])"),
        (DICT + "other = {}\nother.update(cfg)", "len(other)"),
        (DICT + NET, "len(vars(Net(cfg))['options'])"),
        ("cfg = SimpleNamespace(width=3, key='hunter2')", "len(cfg.__dict__)"),
        ("class Cfg:\n    key = 'hunter2'", "len(getattr(Cfg, 'k' + 'ey'))"),
        ("class Cfg:\n    key = 'hunter2'", "len('{0.key}'.format(Cfg()))"),
    ],
)
def test_settings_that_are_read_as_a_whole_stay(tmp_path, settings, width):
    assert "hunter2" in slice_of(tmp_path, settings, width)


def test_an_entry_that_does_something_stays(tmp_path):
    settings = "sizes = [1, 2]\ncfg = {'last': sizes.pop(), 'key': 'hunter2', 'sizes': sizes}"
    assert "hunter2" not in slice_of(tmp_path, settings, "cfg['sizes']")


def test_an_entry_that_raises_stays(tmp_path):
    settings = "v = torch.ones(1)\ncfg = {'width': 3, 'step': 0.1 * v.grad}"
    assert "NoneType" in probed(tmp_path, program(settings, "cfg['width']")).error


def test_settings_in_another_file(tmp_path):
    (tmp_path / "config.py").write_text(DICT)
    script = sliced(tmp_path, program("import config", "config.cfg['width']")).script
    assert "{'width': 3}" in script and "hunter2" not in script


def test_a_substitution_does_not_quote_them(tmp_path):
    settings = "import missing\ncfg = missing.Config({'key': 'hunter2', 'width': 3})"
    assert (
        "hunter2"
        not in sliced(tmp_path, program(settings, "missing.width({'a': 'hunter2'})")).script
    )
