"""``fluqlite methods``."""

from typing import Annotated

import typer

from fluqlite.cli.text import columns


def methods(
    as_json: Annotated[bool, typer.Option("--json", help="Print every field as JSON.")] = False,
) -> None:
    """List the methods: name, family, tasks, paper and status."""
    import fluqlite as fq

    table = fq.methods()
    if as_json:
        typer.echo(table.to_json(orient="records", indent=1))
        return
    shown = table.assign(tasks=table["tasks"].str.join(", "))
    shown = shown[["name", "family", "tasks", "paper", "status"]]
    typer.echo(columns([tuple(shown.columns), *shown.itertuples(index=False)]))
