"""The course of one run: preprocessing, rounds, validation, checkpoints and the final model."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fluqlite.checks import in_range, whole_number
from fluqlite.data.federation import Federation
from fluqlite.data.preprocessing import MIN_PATIENTS, Preprocessing, summarize
from fluqlite.engine.checkpoint import Checkpoint, fingerprint
from fluqlite.engine.ledger import Ledger
from fluqlite.engine.messages import Message, encode, first_not_finite, measure
from fluqlite.engine.method import Method
from fluqlite.engine.modules import Model
from fluqlite.engine.run import Run, build_network, describe_model
from fluqlite.engine.server import NoReplies, Server
from fluqlite.engine.setup import Setup
from fluqlite.engine.simulation import Connection
from fluqlite.engine.site import Site
from fluqlite.engine.training.local import LocalTraining
from fluqlite.engine.transforms import Transform
from fluqlite.randomness import stream
from fluqlite.settings import describe


@dataclass(frozen=True)
class Plan:
    """The arguments of :func:`fluqlite.train` that its seeds share."""

    federation: Federation
    site_names: list[str]
    method: Method
    model: Model
    local: LocalTraining | None
    rounds: int
    sites_per_round: int | None
    site_dropout: float
    transforms: tuple[Transform, ...]
    standardize: bool
    validate_every: int | None
    checkpoint_every: int
    device: torch.device
    after: Run | None = None

    def __post_init__(self) -> None:
        whole_number("rounds", self.rounds, least=0)
        whole_number("checkpoint_every", self.checkpoint_every)
        in_range("site_dropout", self.site_dropout, least=0, below=1)
        if self.transforms and self.method.pools_rows:
            name = type(self.method).__name__
            raise ValueError(f"{name} moves the rows themselves, so transforms cannot apply.")
        if self.validate_every is not None:
            whole_number("validate_every", self.validate_every)
        if self.sites_per_round is not None:
            whole_number("sites_per_round", self.sites_per_round)
            if self.sites_per_round > len(self.site_names):
                raise ValueError(f"sites_per_round exceeds the {len(self.site_names)} sites.")

    def settings(self, seed: int, local: LocalTraining | None) -> dict[str, Any]:
        """What a saved model records about its run."""
        names = ("rounds", "sites_per_round", "site_dropout", "transforms", "standardize")
        own = {name: describe(getattr(self, name)) for name in names}
        training = local and describe(local)["settings"]
        return {"data": self.federation.name, "seed": seed, "local": training} | own


def summary(site: Site, message: Message) -> Message:
    """Site part: the number of training rows and patients and, if asked, their moments."""
    moments = summarize(site.rows("train"), site.schema) if message["moments"] else {}
    return {"rows": site.size, "patients": site.rows("train").patients} | moments


def validation(site: Site, message: Message) -> Message:
    """Site part: the summed loss and correct answers of a model on the validation rows."""
    rows = site.reportable("validation")
    prediction = site.predict(rows)
    if prediction.mean is not None:
        return {"rows": len(rows), "loss": float(np.sum((prediction.mean - rows.y) ** 2))}
    if site.schema.task == "classification":
        loss = -prediction.log_probs[np.arange(len(rows)), rows.y]
    else:
        loss = -np.log(np.where(rows.y, prediction.probs, 1 - prediction.probs).clip(1e-7))
    per_row = np.prod(rows.y.shape[1:])
    correct = np.sum(prediction.labels == rows.y) / per_row
    return {"rows": len(rows), "loss": float(loss.sum() / per_row), "correct": float(correct)}


class Course:
    """One seed's run."""

    def __init__(self, plan: Plan, connection: Connection, seed: int, folder: Path | None) -> None:
        self._plan, self._connection, self._seed = plan, connection, seed
        schema, after = plan.federation.schema, plan.after
        self.network = (
            after.network if after else build_network(plan.method, plan.model, schema, seed)
        )
        self._server = Server(
            plan.federation, connection, seed, plan.device, Ledger(), plan.transforms
        )
        self._server.rounds = plan.rounds
        self._server.earlier = after.fitted.shared if after else {}
        self._checkpoint = None if folder is None else Checkpoint(folder, self._identity())
        self._scores: list[list[Any]] = []
        self._validation_bytes = 0
        self._tiny_sites: list[str] = []

    def _identity(self) -> dict[str, Any]:
        plan = self._plan
        settings = plan.settings(self._seed, plan.local) | {"data": fingerprint(plan.federation)}
        del settings["rounds"]
        return settings | {
            "method": describe(plan.method),
            "model": describe_model(plan.model, self.network),
            "schema": asdict(plan.federation.schema),
            "after": plan.after and hashlib.sha256(encode(self._server.earlier)).hexdigest(),
        }

    async def run(
        self, preprocessings: dict[bytes, Preprocessing], tick: Callable[[int], Any]
    ) -> Run:
        """Train to the planned round. Seeds share equal ``preprocessings``, and so tensors."""
        plan, server = self._plan, self._server
        if saved := self._checkpoint and self._checkpoint.read():
            done, state = self._resume(*saved, preprocessings)
        else:
            await self._agree_preprocessing(preprocessings)
            done, state = 0, await plan.method.start(server)
        tick(done)
        for round in range(done + 1, plan.rounds + 1):
            state = await self._round(round, state)
            if plan.validate_every and round % plan.validate_every == 0:
                await self._validate(round, state)
            if self._checkpoint and (round % plan.checkpoint_every == 0 or round == plan.rounds):
                self._save(self._checkpoint, round, state)
            tick(1)
        run = await self._finish(plan.rounds, state)
        if self._checkpoint:  # finishing may have sent messages and spent budget
            self._save(self._checkpoint, plan.rounds, state)
        return run

    def _prepare(self, preprocessing: Preprocessing, known: dict[bytes, Preprocessing]) -> None:
        plan, server = self._plan, self._server
        values = np.hstack(list(vars(preprocessing).values())).tobytes()
        local = plan.local or plan.method.default_training(
            server.schema, sum(server.sizes.values())
        )
        server.prepare(Setup(self.network, known.setdefault(values, preprocessing), local))

    async def _agree_preprocessing(self, known: dict[bytes, Preprocessing]) -> None:
        plan, server = self._plan, self._server
        replies = await server.ask(summary, {"moments": plan.standardize and not plan.after})
        server.sizes = {name: reply["rows"] for name, reply in replies.items()}
        self._tiny_sites = [name for name, own in replies.items() if own["patients"] < MIN_PATIENTS]
        preprocessing = Preprocessing.identity()
        if plan.after:  # the earlier weights mean nothing under another scaling
            preprocessing = plan.after.preprocessing
        elif plan.standardize:
            preprocessing = Preprocessing.combine(list(replies.values()), server.schema)
        if plan.after or plan.standardize:
            sizes = measure(vars(preprocessing))
            for name in server.sites:
                server.ledger.record(name, "received", "preprocessing", sizes)
        self._prepare(preprocessing, known)

    async def _round(self, round: int, state: Message) -> Message:
        plan, server = self._plan, self._server
        selected, down = server.sites, []
        if plan.sites_per_round and plan.sites_per_round < len(selected):
            rng = stream(self._seed, round, "selection")
            chosen = rng.choice(len(selected), plan.sites_per_round, replace=False)
            selected = [selected[number] for number in np.sort(chosen)]
        if plan.site_dropout and not plan.method.pools_rows:
            draws = {name: stream(self._seed, name, round, "drop-out") for name in server.sites}
            down = [name for name, rng in draws.items() if rng.random() < plan.site_dropout]
        server.begin(round, "round", selected, frozenset(down))
        try:
            new_state = await plan.method.round(server, state)
        except NoReplies:
            if server.exchanges:  # sites have already committed part of this round
                raise
            return state
        if entry := first_not_finite(new_state):
            raise FloatingPointError(f"The server's {entry!r} is NaN or infinite in round {round}.")
        return new_state

    async def _finish(self, round: int, state: Message) -> Run:
        plan, server = self._plan, self._server
        remembered = self._connection.site_states()
        server.begin(round, "finish")
        fitted = await plan.method.finish(server, state)
        now = self._connection.site_states()
        self._connection.restore({n: now[n] | {"state": s["state"]} for n, s in remembered.items()})
        about_sites = {"draws": dict(plan.federation.draws), "tiny_sites": self._tiny_sites}
        run = Run(
            method=plan.method,
            model=plan.model,
            network=self.network,
            schema=server.schema,
            preprocessing=server.setup.preprocessing,
            fitted=fitted,
            sites=plan.site_names,
            ledger=server.ledger,
            settings=plan.settings(self._seed, server.local) | about_sites,
            scores=self._scores,
            device=plan.device,
        )
        measures = plan.method.measures_noise and server.schema.task == "regression"
        return await self._with_measured_noise(run) if measures else run

    async def _with_measured_noise(self, run: Run) -> Run:
        self._server.begin(self._server.round, "validation")
        replies = (await self._server.ask(validation, model=run)).values()
        if not (rows := sum(reply["rows"] for reply in replies)):
            return run
        noise = {"measured_noise": sum(reply["loss"] for reply in replies) / rows}
        return replace(run, fitted=replace(run.fitted, shared=run.fitted.shared | noise))

    async def _validate(self, round: int, state: Message) -> None:
        server = self._server
        training_bytes = server.ledger.total() - self._validation_bytes
        model = await self._finish(round, state)
        server.begin(round, "validation")
        for name, reply in (await server.ask(validation, model=model)).items():
            if rows := reply["rows"]:
                accuracy = reply["correct"] / rows if "correct" in reply else None
                loss = reply["loss"] / rows
                self._scores.append([round, name, rows, loss, accuracy, training_bytes])
        self._validation_bytes = server.ledger.total() - training_bytes

    def _save(self, checkpoint: Checkpoint, round: int, state: Message) -> None:
        server = self._server
        record = {
            "round": round,
            "sizes": server.sizes,
            "tiny_sites": self._tiny_sites,
            "history": self._scores,
            "validation_bytes": self._validation_bytes,
            "ledger": server.ledger.to_json(),
        }
        sites, preprocessing = self._connection.site_states(), vars(server.setup.preprocessing)
        checkpoint.write(record, {"server": state, "sites": sites, "preprocessing": preprocessing})

    def _resume(
        self, record: dict[str, Any], saved: Message, known: dict[bytes, Preprocessing]
    ) -> tuple[int, Message]:
        if record["round"] > self._plan.rounds:
            raise ValueError(
                f"The checkpoint is at round {record['round']}, past rounds={self._plan.rounds}."
            )
        server = self._server
        server.sizes, server.ledger = record["sizes"], Ledger.from_json(record["ledger"])
        self._scores, self._validation_bytes = record["history"], record["validation_bytes"]
        self._tiny_sites = record["tiny_sites"]
        self._prepare(Preprocessing(**saved["preprocessing"]), known)
        self._connection.restore(saved["sites"])
        return record["round"], saved["server"]
