from itertools import combinations, permutations

from hypothesis import given
from hypothesis import strategies as st

from protocol.rings import ring_counts
from protocol.topology import Shape, bits_of


def most_at_once(rings, left):
    """Tries every ring in every number."""
    if not rings:
        return 0
    first, *rest = rings
    without = most_at_once(rest, left)
    if not all(left[link] for link in first):
        return without
    return max(without, 1 + most_at_once(rings, {link: n - (link in first) for link, n in left.items()}))


@given(st.data(), st.integers(2, 7))
def test_the_ring_finder_agrees_with_brute_force(data, cards):
    size = data.draw(st.integers(2, min(cards, 6)))
    counts = st.sampled_from([0, 1, 2] if size < 5 else [0, 0, 1, 1, 2] if size == 5 else [0, 0, 0, 1, 1])
    links = {pair: data.draw(counts) for pair in combinations(range(cards), 2)}
    links |= {pair[::-1]: count for pair, count in links.items()}
    expected = {}
    for first, *rest in combinations(range(cards), size):
        rings = (list(zip((first, *order), (*order, first), strict=True)) for order in permutations(rest))
        if count := most_at_once([ring for ring in rings if all(map(links.get, ring))], links):
            expected[bits_of((first, *rest))] = count
    strengths = tuple(tuple(100 * links.get((a, b), 0) + 10 for b in range(cards)) for a in range(cards))
    assert ring_counts(Shape((), ((),) * cards, strengths), size) == expected
