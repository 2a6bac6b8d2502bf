"""No fact in the table of a generated program is wrong, and most are known."""

from tests.params.compare import judge


def test_rows_agree_with_torch():
    results = {seed: judge(seed) for seed in range(30)}
    assert {seed: wrong for seed, (wrong, _) in results.items() if wrong} == {}
    shares = [sum(known) / len(known) for _, known in results.values()]
    assert sum(shares) / len(shares) > 0.6
