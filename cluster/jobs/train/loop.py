"""The training loop."""

from cluster.jobs.checkpoints import Saves
from cluster.jobs.resuming import base_model, has_stopped
from cluster.jobs.shutdown import GracefulShutdown
from cluster.jobs.train.actors import Actors
from cluster.jobs.train.evaluations import Evaluations
from cluster.jobs.train.guard import Watch
from cluster.jobs.train.learner_config import dials_at
from cluster.jobs.train.retention import tidy_checkpoints
from cluster.jobs.train.rollouts import Stepper
from cluster.jobs.train.setup import TrainSetup
from cluster.jobs.train.step_log import Progress
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import RunDirectory
from sampling.run.looks import GuardLog
from sampling.run.remote.copy import WorkingCopy


class Training:
    """`step` is the last step that the learner holds and the metrics have, or None while that is in doubt."""

    def __init__(
        self,
        prepared: TrainSetup,
        actors: Actors,
        copy: WorkingCopy,
        progress: Progress,
        stop: GracefulShutdown,
    ) -> None:
        self._prepared, self._actors, self._progress, self._stop = prepared, actors, progress, stop
        self._recipe, self._run = prepared.recipe, RunDirectory(copy.path)
        self._looks, self._save_steps = GuardLog(self._run), self._recipe.checkpoints.steps(prepared.steps)
        self._evaluations = Evaluations(actors, prepared.benchmarks, self._run, progress)
        self._watch = Watch(prepared, self._evaluations, copy, stop) if self._recipe.guard else None
        self.saves = Saves(self._recipe, actors, copy, self._committed)
        self.step: int | None = None
        self._in_step = True  # the learner and the engines both hold the base model

    def run(self) -> None:
        """With a new learner, go on from the last saved state to the last step."""
        run, recipe = self._run, self._recipe
        base = base_model(run, self._actors.learners.digest())
        self._looks.rewind()  # it deletes, so it comes after the last reason to refuse the run
        if recipe.rolls_back and not self._looks.good():
            self.saves.save(0)
        with self._stop.allowed():  # a resumed run first catches up on its evaluations
            if self._watch:
                self._watch.begin(base)
            for checkpoint in (base, *run.checkpoints()):
                self._evaluations.submit(checkpoint)

        restore = run.saved_step() > 0
        while run.last_step() < self._prepared.steps and not has_stopped(recipe, run):
            self._go_back_to(run.saved_step(), restore)
            self._attempt(run.saved_step(), [base, *run.checkpoints()][-1])
            self._settle()
            self._looks.rewind()  # after a rollback, this moves aside all since the last good checkpoint
            restore = True
        self._settle()
        tidy_checkpoints(recipe, run)

    def _attempt(self, saved: int, latest: Checkpoint) -> None:
        """Train until the last step, or until the guard stops the run or rolls it back."""
        prepared, watch, rollbacks = self._prepared, self._watch, self._looks.rollbacks()
        stepper = Stepper(prepared, self._actors, self._stop, saved, rollbacks)
        metrics = next(reversed(self._run.metrics()), None)
        # A run may have been stopped between a step and its look or checkpoint, so it begins with those.
        for step in range(saved or 1, prepared.steps + 1):
            looking, saving = bool(watch and step in watch.steps), step in self._save_steps
            if step > saved:
                dials = dials_at(self._recipe, step, prepared.steps, rollbacks, metrics)
                metrics = stepper.step(step, dials, looking or (saving and self._evaluations.borrowing))
                self._run.append_metrics(metrics)
                self.step = step
                self._progress.step(metrics)
                self._check()

            action = "pass"
            if watch and looking and step > self._looks.good():
                self.saves.check(wait=True)  # a look may name the last checkpoint as one to return to
                model = Checkpoint(step, self._actors.learners.digest())
                action = watch.look(model, newest=step if saving else latest.step)
            if action == "rollback":
                self.step = None
                return
            if step > latest.step and (saving or action == "stop" or step == self._looks.good()):
                latest = self._checkpoint(step, latest)
            elif self.saves.state_is_due(step):
                self.saves.save(step)
            if action == "stop":
                return

    def _checkpoint(self, step: int, parent: Checkpoint) -> Checkpoint:
        with self._progress.doing(f"Saving step {step}"):
            checkpoint = Checkpoint(step, self._actors.learners.digest(), parent.digest)
            self.saves.save(step, checkpoint)
        if self._evaluations.borrowing:
            with self._stop.allowed():
                self._evaluations.submit(checkpoint, in_rollout_engines=True)
        return checkpoint

    def _committed(self, checkpoint: Checkpoint) -> None:
        if not self._evaluations.borrowing:
            self._evaluations.submit(checkpoint)

    def _go_back_to(self, step: int, restore: bool) -> None:
        self.step = None
        if restore or not self._in_step:
            with self._progress.doing(f"Going on from step {step}"), self._stop.allowed():
                if restore:
                    self._actors.learners.restore(step)
                self._actors.samplers.load_weights()
        self.step, self._in_step = step, False

    def _check(self) -> None:
        self.saves.check()
        self._evaluations.check()
        self._actors.tell_of_restarts()

    def _settle(self) -> None:
        self.saves.check(wait=True)
        with self._stop.allowed():
            self._evaluations.check(wait=True)
        self._actors.tell_of_restarts()
