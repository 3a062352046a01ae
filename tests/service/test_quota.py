from sandbin.service.quota import WINDOW_MS, Quota


def test_a_window_is_fixed_from_its_first_use():
    quota = Quota(2)
    quota.spend("a", 1000)
    assert quota.retry_after_ms("a", 2000) is None
    quota.spend("a", WINDOW_MS)
    assert quota.retry_after_ms("a", WINDOW_MS) == 1000
    assert quota.retry_after_ms("b", WINDOW_MS) is None
    assert quota.retry_after_ms("a", WINDOW_MS + 1000) is None
    quota.spend("a", WINDOW_MS + 1000)
    assert quota.usage("a", WINDOW_MS + 1000) == (1, WINDOW_MS)
