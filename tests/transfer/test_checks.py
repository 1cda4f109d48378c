"""Each way in which a file could mislead a scorer or a route is refused by name."""

import struct
from io import BytesIO
from operator import setitem
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest

from fitserve.errors import InvalidModelFile
from fitserve.scoring.arrays import Part
from fitserve.scoring.checks import check
from fitserve.serving.package import read_package
from tests.support.model_files import Opened, as_entry, put_together


def leaves(kind):
    return [leaf for below in kind.__subclasses__() for leaf in leaves(below)] or [kind]


PARTS = [kind for kind in leaves(Part) if kind.__module__.startswith("fitserve.")]


def refuse(content, cause=None):
    with pytest.raises(InvalidModelFile, match=cause):
        read_package(content)


def test_every_kind_of_part_has_a_check_and_a_specimen(files):
    present = {part["kind"] for content in files.values() for part in Opened(content).parts()}

    assert [kind for kind in PARTS if kind not in check.registry] == []
    assert {kind.__name__.lower() for kind in PARTS} == present


def test_every_array_has_its_type_and_its_shape_checked(files):
    done = set()
    for content in files.values():
        opened = Opened(content)
        for part in opened.parts():
            for field, name in part.items():
                if str(name).startswith("arrays/") and (part["kind"], field) not in done:
                    done.add((part["kind"], field))
                    array = opened.entries[name]
                    reshaped = array[:, None] if array.ndim == 1 else array.ravel()
                    for wrong in (np.zeros(array.shape, dtype=np.uint32), reshaped):
                        refuse(put_together(opened.entries | {name: wrong}), f"`{field}`")
    assert len(done) > 25


def put(kind, field, at, value):
    return lambda file: setitem(file.array(kind, field), at, value)


def say(kind, **fields):
    return lambda file: file.part(kind).update(fields)


def tell(document, **fields):
    return lambda file: getattr(file, document).update(fields)


def hold(name, at, value):
    return lambda file: setitem(file.evidence[f"{name}.npy"], at, value)


def move_a_set_to_the_end(file):
    feature, by_set = file.array("trees", "feature"), file.array("trees", "splits_by_set")
    node = np.flatnonzero(by_set[feature] & (feature >= 0))[0]
    file.array("trees", "threshold")[node] = len(file.array("trees", "sets")) - 1


def grow_a_chain(file, depth=10_001):
    nodes = np.arange(2 * depth + 1, dtype=np.int32)
    is_split = (nodes % 2 == 0) & (nodes < 2 * depth)
    file.replace(
        "trees",
        roots=nodes[:1],
        feature=is_split.astype(np.int32) - 1,
        left=nodes + 1,
        threshold=nodes * 1.0,
        gap_goes_left=is_split,
        cover=np.ones(len(nodes), dtype=np.float32),
    )


FAULTS = [
    ("forest", put("trees", "left", 0, 0), "after its parent"),
    ("forest", put("trees", "left", 0, 2**31 - 1), "one root or the child"),
    ("forest", put("trees", "left", slice(2), 3), "one root or the child"),
    ("forest", put("trees", "roots", 1, 0), "one root or the child"),
    ("forest", put("trees", "feature", 0, 99), "`feature`"),
    ("forest", put("trees", "feature", -1, -2), "`feature`"),
    ("forest", put("trees", "threshold", 0, np.nan), "`threshold`"),
    ("forest", put("trees", "entry_scores", 0, 3), "`entry_scores`"),
    ("forest", put("trees", "entry_starts", -1, 10**6), "`entry_values`"),
    ("forest", put("trees", "entry_values", 0, np.inf), "not finite"),
    ("forest", grow_a_chain, "levels deep"),
    ("forest", say("tokens", width=40), "`width`"),
    ("forest", say("kept", source=-1), "`source`"),
    ("forest", say("calendar", source=0), "not of a date"),
    ("forest", say("date", style="%d%d"), "date format"),
    ("forest", say("word", place=1), "two columns"),
    ("boosting", move_a_set_to_the_end, "fewer entries"),
    ("boosting", put("trees", "sets", 0, 2), "`sets`"),
    ("boosting", put("trees", "splits_by_set", 0, True), "a number by sets"),
    ("boosting", put("codes", "codes", -1, np.nan), "`codes`"),
    ("boosting", put("codes", "starts", 1, 1), "`starts`"),
    ("boosting", say("member", link={"kind": "softmax"}), "a link"),
    ("glm", put("indicators", "slots", 0, 3), "`slots`"),
    ("glm", lambda file: file.replace("indicators", shares=np.zeros(99)), "more columns"),
    ("glm", say("category", levels=list("abcde")), "`slots`"),
    ("glm", lambda file: file.part("design")["blocks"].reverse(), "does not suit its column"),
    ("glm", say("member", input_means=None), "`input_means`"),
    ("glm", put("artifact", "background", (0, 2), 4), "`background`"),
    ("glm", say("artifact", example={}), "`example`"),
    ("glm", say("number", name="claims"), "two columns"),
    ("glm", say("conformal", rows=0), "`rows`"),
    ("glm", say("stratum", rows=0), "`rows`"),
    ("glm", say("stratum", least=99), "`strata`"),
    ("glm", say("design", products=[[6, 0]]), "no such factor"),
    ("glm", say("design", products=[[0, 1], [6, 1]]), "lacks the power"),
    ("glm", say("design", products=[[0, 0], *([at, 0] for at in range(6, 99))]), "degree"),
    ("glm", say("linear", weights="arrays/0.npy"), "named twice"),
    ("svm", say("kernel", degree=10**9), "`degree`"),
    ("neural_net", say("design", ramps=[[99, 0, 1]]), "a ramp"),
    ("neural_net", lambda file: file.part("network")["layers"].pop(), "a link"),
    ("ordinal", put("cumulative", "thresholds", 0, 99), "not in order"),
    ("ordinal", say("artifact", threshold=0.5), "two classes"),
    ("auto", say("artifact", background=None), "`background`"),
    ("logistic", tell("details", classes=["Yes", "No"]), "`classes`"),
    ("logistic", tell("details", threshold=0.9), "`threshold`"),
    ("logistic", tell("details", task="regression"), "`task`"),
    ("logistic", tell("details", target="tier"), "`target`"),
    ("logistic", tell("details", weight="age"), "`weight`"),
    ("logistic", tell("details", metrics={"auc": 1.0}), "`metrics`"),
    ("logistic", tell("details", rows="many"), "`rows`"),
    ("logistic", tell("details", latency_us=np.nan), "plain JSON"),
    ("logistic", lambda file: file.details["features"].pop(), "`features`"),
    ("logistic", lambda file: file.details["features"][0].update(type="text"), "types"),
    ("logistic", lambda file: file.report["importance"][0].update(feature="x"), "`importance`"),
    ("logistic", lambda file: file.report["confusion_matrix"]["counts"].pop(), "`counts`"),
    ("logistic", hold("0.actual", 0, 2), "`actual`"),
    ("logistic", hold("0.predicted", 0, np.nan), "`predicted`"),
    ("logistic", lambda file: file.evidence.pop("0.weights.npy"), "wrong arrays"),
    ("glm", tell("details", params={"family": ["poisson"]}), "`family`"),
    ("linear", lambda file: file.details["fits"].pop(), "`fits`"),
    ("linear", lambda file: file.report["targets"].pop("cost"), "`targets`"),
]


@pytest.mark.parametrize(("name", "damage", "cause"), FAULTS)
def test_a_fault_is_refused_by_name(files, name, damage, cause):
    damage(opened := Opened(files[name]))

    refuse(opened.close(), cause)


def test_a_hostile_array_is_refused(files):
    entries = Opened(files["glm"]).entries
    plain = as_entry(".npy", np.zeros(5))

    for array, cause in [
        (plain.replace(b"(5,), }        ", b"(999999999,), }"), "its header claims"),
        (np.array([print]), "plain little-endian"),
        (np.zeros(5, dtype=">i8"), "plain little-endian"),
        (np.zeros((1, 1, 5)), "vector or a matrix"),
        (np.full(5, 2, dtype=np.uint8).view(bool), "booleans"),
    ]:
        refuse(put_together(entries | {"arrays/0.npy": array}), cause)


def test_an_array_in_fortran_order_reaches_the_kernels_in_c_order(files):
    opened = Opened(files["forest"])
    values = opened.array("tokens", "values")
    opened.replace("tokens", values=np.asfortranarray(values))

    derived = read_package(opened.close()).artifact.targets[0].members[0].derived
    read = next(part.values for part in derived if hasattr(part, "values"))

    assert read.flags.c_contiguous
    assert np.array_equal(read, values)


def test_a_hostile_archive_is_refused(files):
    content, entries = files["glm"], Opened(files["glm"]).entries
    listing = content.rindex(b"PK\x01\x02")

    def patched(offset, data):
        return content[: listing + offset] + data + content[listing + offset + len(data) :]

    with ZipFile(twice := BytesIO(content), "a") as archive, pytest.warns(match="Duplicate"):
        archive.writestr("manifest.json", "{}")
    nested = b"[" * 100_000 + b"]" * 100_000

    refuse(twice.getvalue(), "same name")
    refuse(put_together(entries, ZIP_DEFLATED), "compressed")
    bomb = put_together(entries["evidence.npz"], ZIP_DEFLATED)
    refuse(put_together(entries | {"evidence.npz": bomb}), "compressed")
    refuse(patched(8, b"\x01"), "encrypted")
    refuse(patched(20, struct.pack("<II", 2**31, 2**31)), "more bytes than it has")
    refuse(content.replace(b'"seed"', b'"weed"'), "damaged")
    refuse(put_together(entries | {"manifest.json": b'{"artifact":%s}' % nested}), "malformed")
    refuse(put_together(entries | {"details.json": nested}), "plain JSON")
