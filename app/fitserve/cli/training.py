"""`fitserve train` and `fitserve retrain`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fitserve.cli.jobs import wait_and_show
from fitserve.cli.options import (
    AsJson,
    Costs,
    Force,
    Reference,
    TableFile,
    Threshold,
    given,
    option,
    parse_condition,
    parse_costs,
    parse_list,
    parse_pairs,
    reads_a_file,
)
from fitserve.cli.output import say, show_json, show_table
from fitserve.cli.progress import following
from fitserve.cli.session import connected, open_table

if TYPE_CHECKING:
    from fitserve.client import Client
    from fitserve.schemas.training import Job

_column = partial(option, panel="Columns", value="COLUMN")
_classes = partial(option, panel="Classes")
_validation = partial(option, panel="Validation")
_version = partial(option, panel="The version")

Text = str | None
Texts = list[str] | None
Types = Annotated[
    Texts, _column("number, category, boolean, datetime or text.", "--type", value="COLUMN=TYPE")
]
Method = Annotated[Text, _validation("auto, cv, holdout or none.", "--validation", value="METHOD")]
Folds = Annotated[int | None, _validation("The number of folds; by default 5.")]
Fraction = Annotated[float | None, _validation("The share of rows to hold out; by default 0.2.")]
Group = Annotated[Text, _validation("Its rows stay on one side of every split.", value="COLUMN")]
Time = Annotated[Text, _validation("Validate on later rows than those fitted.", value="COLUMN")]
ValidateOn = Annotated[Text, _validation("A second table to validate on.", value="FILE")]
Promote = Annotated[
    Text,
    _version(
        "Whether it goes live: true, false or if_better. By default only a first does.",
        value="WHEN",
    ),
]
Seed = Annotated[int | None, _version("The same seed and rows give the same model.")]
Description = Annotated[Text, _version("What it is for.")]
Tags = Annotated[
    Texts, _version("A word, or NAME=VALUE. Repeat it for more.", "--tag", value="TAG")
]
NoWait = Annotated[bool, option("Print the job's id, and leave it running.", "--no-wait")]
Key = Annotated[Text, option("A repeat with this key gets the first job.", value="KEY")]


def _list_algorithms(is_asked: bool) -> None:
    """They are not in the help, which would be twice as slow with the schemas loaded."""
    if is_asked:
        from fitserve.schemas.algorithms import CHOICES

        rows = [(name, one.title, list(one.params.model_fields)) for name, one in CHOICES.items()]
        show_table(["algorithm", "is", "params"], rows)
        raise typer.Exit


@reads_a_file
def train(
    file: TableFile,
    *,
    name: Annotated[str, option("The model that gains a version.", "--name", "-n")],
    target: Annotated[
        list[str],
        option("The column to predict. Repeat it for several.", "--target", "-t", value="COLUMN"),
    ],
    algorithm: Annotated[
        Text,
        option("Such as linear, glm or boosting. By default auto, a search.", "--algorithm", "-a"),
    ] = None,
    _: Annotated[
        bool,
        typer.Option(
            "--algorithms",
            help="List them all, and exit.",
            callback=_list_algorithms,
            is_eager=True,
        ),
    ] = False,
    params: Annotated[
        Texts,
        option(
            "Such as family=poisson or time_limit=10. Repeat it for more.",
            "--param",
            "-p",
            value="NAME=VALUE",
        ),
    ] = None,
    task: Annotated[
        Text, option("classification or regression, where the target leaves a doubt.")
    ] = None,
    features: Annotated[Texts, _column("By default all that are of use.", value="A,B")] = None,
    keep_order: Annotated[
        bool, _column("Give the features the order of --features.", "--keep-order", value=None)
    ] = False,
    exclude: Annotated[Texts, _column("Columns that are no features.", value="A,B")] = None,
    where: Annotated[
        Texts, _column("Rows to keep: 'claims > 0', 'region in north,south'.", value="CONDITION")
    ] = None,
    types: Types = None,
    reference_levels: Annotated[
        Texts, _column("A linear model's base level.", "--reference", value="COLUMN=LEVEL")
    ] = None,
    weight: Annotated[Text, _column("The rows' weights.")] = None,
    weight_type: Annotated[
        Text, _column("frequency, the default, or precision.", value="TYPE")
    ] = None,
    offset: Annotated[Text, _column("Is added to the score.")] = None,
    exposure: Annotated[Text, _column("Fit the target for each unit of it.")] = None,
    classes: Annotated[Texts, _classes("Their order, the positive one last.", value="A,B")] = None,
    multiclass: Annotated[Text, _classes("softmax, one_vs_rest or baseline.")] = None,
    normalize: Annotated[Text, _classes("For one_vs_rest: softmax or sum.")] = None,
    threshold: Threshold = None,
    costs: Costs = None,
    method: Method = None,
    folds: Folds = None,
    fraction: Fraction = None,
    group: Group = None,
    time: Time = None,
    validate_on: ValidateOn = None,
    promote: Promote = None,
    force: Force = False,
    seed: Seed = None,
    description: Description = None,
    tags: Tags = None,
    no_wait: NoWait = False,
    idempotency_key: Key = None,
    as_json: AsJson = False,
    read: Any,
) -> None:
    """Train a new version of a model on a table."""
    fields = given(
        name=name,
        target=target[0] if len(target) == 1 else target,
        algorithm=algorithm,
        params=parse_pairs(params, "--param", as_json=True),
        task=task,
        features=parse_list(features),
        keep_order=keep_order,
        exclude=parse_list(exclude),
        where=where and list(map(parse_condition, where)),
        reference_levels=parse_pairs(reference_levels, "--reference"),
        weight=weight,
        weight_type=weight_type,
        offset=offset,
        exposure=exposure,
        classes=parse_list(classes),
        multiclass=multiclass,
        normalize=normalize,
        threshold=threshold,
        costs=parse_costs(costs),
    )
    fields |= _version_fields(types, promote, force, seed, description, tags, idempotency_key)
    validation = given(
        method=method, folds=folds, fraction=fraction, group=group, time=time, dataset=validate_on
    )
    with connected() as client:
        _run(client, client.train, file, read, fields, validation, no_wait, as_json)


@reads_a_file
def retrain(
    model: Reference,
    file: TableFile,
    *,
    types: Types = None,
    method: Method = None,
    folds: Folds = None,
    fraction: Fraction = None,
    group: Group = None,
    time: Time = None,
    validate_on: ValidateOn = None,
    promote: Promote = None,
    force: Force = False,
    seed: Seed = None,
    description: Description = None,
    tags: Tags = None,
    no_wait: NoWait = False,
    idempotency_key: Key = None,
    as_json: AsJson = False,
    read: Any,
) -> None:
    """Repeat a version's training on other rows."""
    fields = _version_fields(types, promote, force, seed, description, tags, idempotency_key)
    validation = given(
        method=method, folds=folds, fraction=fraction, group=group, time=time, dataset=validate_on
    )
    with connected() as client:
        start = partial(client.retrain, model)
        _run(client, start, file, read, fields, validation, no_wait, as_json)


def _version_fields(
    types: Texts,
    promote: Text,
    force: bool,
    seed: int | None,
    description: Text,
    tags: Texts,
    key: Text,
) -> dict[str, Any]:
    has_values = any("=" in tag for tag in tags or ())
    return given(
        types=parse_pairs(types, "--type"),
        promote=promote,
        force=force,
        seed=seed,
        description=description,
        tags=parse_pairs(tags, "--tag") if has_values else tags,
        idempotency_key=key,
    )


def _run(
    client: "Client",
    start: Callable[..., "Job"],
    file: str,
    read: Any,
    fields: dict[str, Any],
    validation: dict[str, Any],
    no_wait: bool,
    as_json: bool,
) -> None:
    with following(client) as bar:
        if other := validation.get("dataset"):
            own = None if other.startswith("dataset:") else read
            table = open_table(client, other)
            validation["dataset"] = client.upload(table, read=own, on_upload=bar.on_upload).id
        fields |= given(validation=validation or None)
        job = start(
            open_table(client, file), read=read, wait=False, on_upload=bar.on_upload, **fields
        )
    if no_wait:
        show_json(job) if as_json else say(job.id)
    else:
        wait_and_show(client, job, cancels=True, as_json=as_json)
