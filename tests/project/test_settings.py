import pickle

import pytest

from torchleaf.project.settings import Settings, SettingsError, SettingsLoader

RULES = ["non-leaf-grad", "lost-leaf", "graph-cut"]


def load(folder, text, name="torchleaf.toml", **overrides):
    (folder / name).write_text(text)
    return SettingsLoader(RULES, overrides).for_file(folder / "train.py")


def test_by_default_every_rule_is_enabled_and_none_is_selected(tmp_path):
    settings = SettingsLoader(RULES).for_folder(tmp_path)
    assert settings == Settings()
    assert settings.enabled("lost-leaf")
    assert not settings.selected("lost-leaf")
    assert settings.severity_of("lost-leaf", "hint") == "hint"


def test_every_key(tmp_path):
    text = """
        [tool.torchleaf]
        select = ["lost-leaf", "graph-cut"]
        ignore = ["graph-cut"]
        exclude = ["./old", "*_pb2.py"]
        python = "env/bin/python"
        severity = { lost-leaf = "error" }
    """
    settings = load(tmp_path, text, "pyproject.toml")
    assert [rule for rule in RULES if settings.enabled(rule)] == ["lost-leaf"]
    assert [rule for rule in RULES if settings.selected(rule)] == ["lost-leaf"]
    assert settings.severity_of("lost-leaf", "hint") == "error"
    assert settings.exclude == ("/old", "*_pb2.py")
    assert settings.python == str(tmp_path / "env/bin/python")
    assert settings.folder == str(tmp_path)
    assert {pickle.loads(pickle.dumps(settings))} == {settings}


def test_python_may_be_a_command(tmp_path):
    assert load(tmp_path, 'python = "python3.12"').python == "python3.12"


def test_the_nearest_file_with_settings_wins(tmp_path):
    inner = tmp_path / "a" / "b"
    inner.mkdir(parents=True)
    (tmp_path / "pyproject.toml").write_text('[tool.torchleaf]\nignore = ["graph-cut"]')
    (tmp_path / "a" / "pyproject.toml").write_text("[another tool's mistake")
    (inner / "pyproject.toml").write_text('[project]\ndependencies = ["torchleaf"]')
    loader = SettingsLoader(RULES)
    assert loader.for_folder(inner).ignore == {"graph-cut"}

    (tmp_path / "torchleaf.toml").write_text("")
    assert loader.for_folder(inner).ignore == {"graph-cut"}
    loader.clear()
    assert loader.for_folder(inner) == Settings(folder=str(tmp_path))


def test_overrides_layer_as_in_ruff(tmp_path):
    text = 'ignore = ["lost-leaf"]\nseverity = { lost-leaf = "error", graph-cut = "error" }'
    assert load(tmp_path, text, select=["lost-leaf"]).selected("lost-leaf")
    assert load(tmp_path, text, select=None, ignore=["graph-cut"]).ignore == set(RULES[1:])
    settings = load(tmp_path, text, severity={"graph-cut": "hint"})
    assert dict(settings.severity) == {"lost-leaf": "error", "graph-cut": "hint"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("selct = []", "unknown key 'selct'; did you mean 'select'?"),
        ('ignore = ["LOST_LEAF"]', "unknown rule 'LOST_LEAF'; did you mean 'lost-leaf'?"),
        ('select = ["E501"]', "choose from graph-cut, lost-leaf, no-update"),
        ('severity = { lost-leaf = "warn" }', "did you mean 'warning'?"),
        ('severity = { lost-laef = "hint" }', "did you mean 'lost-leaf'?"),
        ('severity = "error"', "'severity' must be a table"),
        ('select = "lost-leaf"', 'such as ["lost-leaf"]'),
        ("exclude = [1]", "'exclude' must be a list of strings"),
        ("python = 3.11", "'python' must be a path"),
        ("select = [", "not valid TOML"),
        ("[tool.torchleaf]", "keys go at the top level"),
    ],
)
def test_a_mistake_names_the_file_and_the_cure(tmp_path, text, message):
    with pytest.raises(SettingsError) as caught:
        load(tmp_path, text)
    assert str(caught.value).startswith(f"{tmp_path / 'torchleaf.toml'}: ")
    assert message in str(caught.value)


def test_a_wrong_override_is_refused_at_once():
    with pytest.raises(SettingsError, match=r"^command line: .* did you mean 'graph-cut'"):
        SettingsLoader(RULES, {"select": ["graphcut"]})


def test_a_lenient_loader_keeps_every_valid_entry(tmp_path):
    (tmp_path / "torchleaf.toml").write_text("""
        selct = []
        select = ["lost_leaf"]
        ignore = ["graphcut", 3, "graph-cut"]
        exclude = ["!", "old"]
        severity = { lost-leaf = "error", graph-cut = 1, nothing = "hint" }
    """)
    overrides = {"ignore": "non-leaf-grad", "python": "python3"}
    settings = SettingsLoader(RULES, overrides, lenient=True).for_folder(tmp_path)
    assert (settings.select, settings.ignore, settings.python) == (None, {"graph-cut"}, "python3")
    assert settings.severity == (("lost-leaf", "error"),) and "old" in settings.exclude
    words = ["selct", "lost_leaf", "ignore", "graphcut", "exclude", "1", "nothing", "ignore"]
    assert [fault.word for fault in settings.faults] == words
    assert [bool(fault.path) for fault in settings.faults[-2:]] == [True, False]


def test_settings_in_utf_16_are_not_passed_over(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.torchleaf]", encoding="utf-16")
    with pytest.raises(SettingsError, match=r"not valid TOML: .*utf-8"):
        SettingsLoader(RULES).for_folder(tmp_path)
