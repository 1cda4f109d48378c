"""Certified and published results, through HTTP."""

import json

import numpy as np
import pytest
from pytest import approx

from tests.support.data import public
from tests.support.server import UNVALIDATED

NIST = [
    "norris",
    "pontius",
    "noint1",
    "noint2",
    "filip",
    "longley",
    *(f"wampler{n}" for n in range(1, 6)),
]
HOUSING = ["housing_ordinal_logit", "housing_ordinal_probit", "housing_multinomial"]
OTHERS = [
    "insurance_poisson_offset",
    "clotting_lot1_gamma_inverse",
    "clotting_lot2_gamma_inverse",
    "clotting_lot1_gamma_log",
    "admissions_logit",
    "admissions_probit",
    "birthwt_logit",
    "application_ordinal_logit",
    *HOUSING,
]


def load(name):
    cases = json.loads(public("data/certified/expected.json").read_text())["cases"]
    assert len(cases) == len(NIST) + len(OTHERS)
    return next(case for case in cases if case["id"] == name)


def train(server, case, file=None, **fields):
    return server.train(
        public(f"data/certified/{file or case['file']}"),
        target=case["target"],
        features=case["features"],
        types=dict.fromkeys(case.get("categorical_levels", ()), "category"),
        reference_levels=case["reference_levels"],
        validation=UNVALIDATED,
        **fields,
    )


def digits(found, certified):
    return -np.log10(max(abs(found - certified) / (abs(certified) or 1), 1e-15))


@pytest.mark.parametrize("name", NIST)
def test_least_squares_has_nists_digits(server, name):
    case = load(f"nist_{name}")
    params = {"degree": case["degree"], "intercept": case["intercept"]}

    version = train(server, case, algorithm="linear", params=params)

    certified, statistics = case["published"][0]["values"], version.details["statistics"]
    needed = min(10, case["float64_qr_coefficient_digits"] - 1)
    assert version.estimates.keys() == certified["coefficients"].keys()
    for row in version.details["coefficients"]:
        assert digits(row["estimate"], certified["coefficients"][row["term"]]) >= needed
        assert digits(row["std_error"], certified["standard_errors"][row["term"]]) >= needed
    assert digits(statistics["r_squared"], certified["r_squared"]) >= 10
    assert digits(statistics["residual_sd"], certified["residual_sd"]) >= needed
    assert "converge" not in version.warnings


def fields_for(case):
    if case["kind"] == "ordinal":
        return {
            "algorithm": "ordinal",
            "params": {"link": case["link"]},
            "classes": case["class_order"],
        }
    if case["kind"] == "multinomial":
        choices = {"multiclass": "baseline", "classes": case["classes"]}
        return {"algorithm": "logistic", "params": {"penalty": "none"}} | choices
    params = {"family": case["family"], "link": case["link"]}
    return {"algorithm": "glm", "params": params, "offset": case.get("offset")}


def check(version, case):
    values = case["computed"]["values"]
    for figure, keys, tolerance in (
        ("estimate", ("coefficients", "thresholds"), 1e-5),
        ("std_error", ("standard_errors", "threshold_standard_errors"), 1e-4),
    ):
        table = values[keys[0]] | values.get(keys[1], {})
        by_class = table if case["kind"] == "multinomial" else {None: table}
        expected = {(label, term): x for label, own in by_class.items() for term, x in own.items()}
        found = {
            (row["class"], row["term"]): row[figure] for row in version.details["coefficients"]
        }
        assert found == approx(expected, rel=tolerance)
    shared = values.keys() & version.details["statistics"].keys()
    assert shared >= {"deviance", "log_likelihood", "aic"}
    for name in shared:
        assert version.details["statistics"][name] == approx(values[name], rel=1e-5), name


@pytest.mark.parametrize("name", OTHERS)
def test_maximum_likelihood_matches(server, name):
    case = load(name)

    check(train(server, case, **fields_for(case)), case)


@pytest.mark.parametrize("name", HOUSING)
def test_frequency_weights_give_the_same_fit(server, name):
    case = load(name)
    same = case["same_fit"]

    check(
        train(server, case, same["file"], weight=same["frequency_weight"], **fields_for(case)), case
    )


def test_exposure_gives_the_same_fit_as_its_log_as_an_offset(server):
    case = load("insurance_poisson_offset")

    check(
        train(server, case, **fields_for(case) | {"offset": None, "exposure": case["exposure"]}),
        case,
    )


@pytest.mark.parametrize("name", ["admissions_logit", "admissions_probit", "birthwt_logit"])
def test_logistic_without_a_penalty_is_the_binomial_glm(server, name):
    case = load(name)

    check(
        train(server, case, algorithm="logistic", params={"penalty": "none", "link": case["link"]}),
        case,
    )
