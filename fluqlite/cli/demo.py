"""``fluqlite demo``."""

from typing import Annotated

import typer


def demo(
    seed: Annotated[int, typer.Option(min=0, help="Fixes the split and training.")] = 0,
) -> None:
    """Train, calibrate and evaluate across four simulated hospitals, on bundled data."""
    import fluqlite as fq

    federation = fq.datasets.load("breast-cancer", partition=fq.Dirichlet(2.0), seed=seed)
    typer.echo(f"Data: {fq.datasets.describe(federation.name)}")
    typer.echo("The patients are dealt out to four simulated hospitals.\n")
    run = fq.train(federation, fq.FedAvg(), rounds=20, seed=seed)
    model = fq.calibrate(run, federation, fq.conformal.FCP(alpha=0.05))
    table = fq.evaluate(model, federation)
    typer.echo("FedAvg with conformal sets, on test patients (95% intervals):\n")
    typer.echo(fq.format_table(table, ["accuracy", "coverage", "set_size"]).to_string())
    typer.echo(f"\n{model.guarantee}")
    sent = (model.ledger.total("sent") + table.attrs["bytes_sent"]) / 1000
    typer.echo(f"The hospitals sent {sent:,.0f} kB of weights, sums and counts, and no rows.")
