from types import SimpleNamespace

from lsegment.datasets.index import Record
from lsegment.distributed import crashes
from lsegment.pipeline.stage import Item


class Death(BaseException):
    pass


def test_a_worker_with_several_stages_dies_three_times_for_each_fatal_image(monkeypatch):
    notes = {}
    store = SimpleNamespace(
        _internal_kv_get=lambda key, namespace: notes.get(key),
        _internal_kv_put=lambda key, value, namespace: notes.update({key: value}),
        _internal_kv_del=lambda key, namespace: notes.pop(key),
        _internal_kv_list=lambda prefix, namespace: list(notes),
    )
    monkeypatch.setattr(crashes, "internal_kv", store)
    monkeypatch.setattr(crashes, "_namespace", lambda: b"")
    fatal = {"detect": 0, "select": 2, "write": 3}

    def attempt():
        items = [Item(Record(k, k, "", f"{k}.png", "", None, None, "", "", "")) for k in range(5)]
        for name, position in fatal.items():

            def work(some, position=position):
                if any(item.record.position == position and not item.error for item in some):
                    raise Death
                return some

            items = [i for part in crashes.surviving_crashes(name, work, work, items, "token") for i in part]
        return items

    deaths, done = 0, None
    while done is None:
        try:
            done = attempt()
        except Death:
            deaths += 1
            assert len(crashes.in_hand()) in (1, 2)
    assert [bool(item.error) for item in done] == [True, False, True, True, False]
    assert deaths == 3 * len(fatal) and crashes.in_hand() == []
