"""The commands that tell how good a version is: `evaluate`, `compare`, `outcomes` and `drift`."""

from datetime import datetime
from typing import Annotated, Any

import typer

from fitserve.cli import views
from fitserve.cli.options import (
    FILE_HELP,
    AsJson,
    Costs,
    ModelName,
    Reference,
    TableFile,
    Threshold,
    given,
    option,
    parse_costs,
    parse_list,
    reads_a_file,
)
from fitserve.cli.output import say, show_json, show_table
from fitserve.cli.progress import following
from fitserve.cli.session import ExitCode, connected, open_table


def _moment(text: str) -> Any:
    return typer.Option(parser=datetime.fromisoformat, metavar="TIME", help=text)


Since = Annotated[
    datetime | None, _moment("The earliest prediction that counts, in ISO 8601 and UTC.")
]
Until = Annotated[datetime | None, _moment("The time from which predictions no longer count.")]


@reads_a_file
def evaluate(
    model: Reference,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help=FILE_HELP)] = None,
    *,
    threshold: Threshold = None,
    costs: Costs = None,
    live: Annotated[
        bool, option("Report on served predictions that have outcomes.", "--live")
    ] = False,
    since: Since = None,
    until: Until = None,
    as_json: AsJson = False,
    read: Any,
) -> None:
    """Show a version's validation report, or the same on labelled rows."""
    decision, window = (
        given(threshold=threshold, costs=parse_costs(costs)),
        given(since=since, until=until),
    )
    if live and (file or decision):
        raise typer.BadParameter("it takes no FILE, --threshold or --costs.", param_hint="--live")
    if (window and not live) or (read and not file):
        raise typer.BadParameter("--since and --until need --live, and options for reading a FILE.")
    report: Any
    with connected() as client:
        if file:
            with following(client) as bar:
                table = open_table(client, file)
                report = client.evaluate(
                    model, table, read=read, on_upload=bar.on_upload, **decision
                )
        else:
            report = client.live(model, **window) if live else client.report(model, **decision)
        show_json(report) if as_json else views.show_report(report)


@reads_a_file
def compare(
    name: ModelName,
    file: TableFile,
    *,
    versions: Annotated[
        list[str] | None,
        option(
            "Numbers or aliases, each set against the first. By default live,latest.", value="A,B"
        ),
    ] = None,
    as_json: AsJson = False,
    read: Any,
) -> None:
    """Compare versions on the same labelled rows."""
    with connected() as client:
        with following(client) as bar:
            chosen, table = parse_list(versions) or ["live", "latest"], open_table(client, file)
            found = client.compare(name, chosen, table, read=read, on_upload=bar.on_upload)
        if as_json:
            show_json(found)
            return
        say(f"{name}, on {found.rows:,} rows:")
        figures = list(found.reports[0].confidence)
        show_table(
            ["version", *figures],
            [(str(one.version), *map(one.headline().get, figures)) for one in found.reports],
        )
        has_targets = len({one.target for one in found.differences}) > 1
        show_table(
            ["version", "target", "figure", "difference", "95% interval", "better"],
            [
                (
                    str(one.version),
                    one.target if has_targets else None,
                    *(one.metric, one.difference, one.confidence),
                    f"version {one.better}" if one.better else "unclear",
                )
                for one in found.differences
            ],
            title=f"Differences from version {found.reports[0].version}",
        )


@reads_a_file
def outcomes(
    name: ModelName,
    file: TableFile,
    *,
    id_column: Annotated[
        str, option("The ids that the predictions were kept under.", value="COLUMN")
    ],
    actual: Annotated[
        list[str] | None, option("What happened. By default the target.", value="COLUMN")
    ] = None,
    weight: Annotated[str | None, option("What each row counts for.", value="COLUMN")] = None,
    as_json: AsJson = False,
    read: Any,
) -> None:
    """Tell a model what happened to rows that had ids."""
    with connected() as client:
        from fitserve.client.frames import find_places

        target = actual or client.version(name).target
        with following(client) as bar:
            dataset = client.upload(open_table(client, file), read=read, on_upload=bar.on_upload)
            table = client.read_dataset(dataset)
            known = table[:, find_places(table, [target] if isinstance(target, str) else target)]
            ids, *weights = table[:, find_places(table, [id_column, *filter(None, [weight])])]
            count = client.outcomes(
                name,
                ids,
                known if known.width > 1 else known.to_series(),
                weights=weights[0] if weights else None,
            )
        show_json({"model": name, "accepted": count}) if as_json else say(
            f"Stored {count:,} outcomes."
        )


def drift(
    model: Reference,
    since: Since = None,
    until: Until = None,
    check: Annotated[bool, option("Exit with 7 if a feature has drifted.", "--check")] = False,
    as_json: AsJson = False,
) -> None:
    """Show how served rows differ from those of training."""
    with connected() as client:
        found = client.drift(model, since=since, until=until)
        if as_json:
            show_json(found)
        else:
            verdict = (
                f"Drifted: {views.abridge(found.drifted)}"
                if found.drifted
                else "No feature has drifted"
            )
            say(
                f"{found.model}@{found.version} scored {found.rows:,} rows in this time. {verdict}."
            )
            for title, own in ("Features", found.features), ("Predictions", found.predictions):
                show_table(
                    ["name", "drifted", "psi", "missing", "in training", "unseen"],
                    [
                        (
                            one.name,
                            "yes" if one.drifted else "no",
                            round(one.psi, 4),
                            one.missing,
                            one.missing_in_training,
                            one.unseen,
                        )
                        for one in sorted(own, key=lambda one: (not one.drifted, -one.psi))
                    ],
                    title=title,
                    most=20,
                )
    if check and found.drifted:
        raise typer.Exit(ExitCode.DRIFTED)
