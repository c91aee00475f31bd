"""The lock's format on generated models, and two writers at once."""

import sys
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freezelint.lock.compare import compare
from freezelint.lock.entries import Entry
from freezelint.lock.file import editing, read_lock, render
from freezelint.lock.parts import lock_model
from freezelint.records.state import Model, Parameter
from freezelint.records.tree import ModuleRow, TensorRow, Tree, lineage, parent_of

STEPS = st.sampled_from(["0", "1", "2", "10", "07", "layers", "module", "é", 'a"b\\', "x\ny"])
NAMES = st.builds(lambda steps, leaf: ".".join([*steps, leaf]), st.lists(STEPS, max_size=4), st.sampled_from("wb"))
TENSORS = st.dictionaries(NAMES, st.tuples(st.booleans(), st.integers(1, 2)), min_size=1, max_size=30)


def model_of(tensors):
    modules = sorted({above for name in tensors for above in lineage(parent_of(name))})
    rows = [TensorRow(name, "parameter", index, tensors[name][1], 1) for index, name in enumerate(tensors)]
    tree = Tree("Net", [ModuleRow(name, "Module", "", index) for index, name in enumerate(modules)], rows)
    return Model(tree, {str(row.identity): Parameter(tensors[row.name][0]) for row in rows})


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(TENSORS, st.lists(st.text(st.characters(min_codepoint=1, codec="utf-8")), max_size=2), st.data())
def test_a_lock_reads_back_and_notices_any_one_flag(tmp_path_factory, tensors, arguments, data):
    path = tmp_path_factory.getbasetemp() / "generated.lock"
    entry = Entry("train.py", arguments, models=[lock_model(model_of(tensors))])
    path.write_text(render([entry]), encoding="utf-8")
    (read,) = read_lock(str(path))
    assert read == entry and render([read]) == render([entry])
    assert compare(read.models, [model_of(tensors)]) == []

    name = data.draw(st.sampled_from(sorted(tensors)))
    was_trainable, size = tensors[name]
    (difference,) = compare(read.models, [model_of({**tensors, name: (not was_trainable, size)})])
    assert ("now frozen: -" if was_trainable else "now trainable: +") + str(size) in difference.sentence


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
def test_two_writers_keep_each_other_s_entries(tmp_path):
    path = str(tmp_path / "freezelint.lock")

    def add(script):
        with editing(path) as entries:
            time.sleep(0.05)
            entries.append(Entry(script, models=[lock_model(model_of({"w": (True, 1)}))]))

    writers = [threading.Thread(target=add, args=(script,)) for script in ("a.py", "b.py")]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [entry.script for entry in read_lock(path)] == ["a.py", "b.py"]
