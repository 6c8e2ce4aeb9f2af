from slotwise.slots.tokens import Media, TokenCache


def with_image(digest):
    cache = TokenCache([1, 2])
    cache.append_media(Media(digest, cells=6, positions=2))
    cache.tokens.extend([3, 4])
    return cache


def test_positions_are_derived_from_cells_and_spans():
    cache = with_image(b"A")
    assert (len(cache), cache.pos_next, cache.position(2), cache.position(8)) == (10, 6, 2, 4)
    cache.remove(0, 1)
    assert (cache.pos_next, list(cache.media)) == (5, [1])
    cache.remove(1, 7)
    assert cache == TokenCache([2, 3, 4])


def test_a_common_prefix_compares_images_by_content_and_never_splits_one():
    assert with_image(b"A").common_prefix(with_image(b"A"), 99) == 10
    assert with_image(b"A").common_prefix(with_image(b"B"), 99) == 2
    assert with_image(b"A").common_prefix(with_image(b"A"), 5) == 2
