"""Keeping a run going when its learner fails, and saving it when it is told to stop."""

import logging
from contextlib import suppress

from ray.exceptions import RayError

from actors.failures import TRIES, error_summary, given_up, raise_if_lasting
from actors.learner_group import THRIFT
from cluster.jobs.shutdown import GracefulShutdown
from cluster.jobs.train.actors import Actors
from cluster.jobs.train.loop import Training
from cluster.jobs.train.setup import TrainSetup
from cluster.jobs.train.step_log import Progress
from sampling.run.remote.copy import WorkingCopy

_log = logging.getLogger(__name__)


def train_to_the_end(prepared: TrainSetup, actors: Actors, copy: WorkingCopy, progress: Progress) -> None:
    stop = GracefulShutdown()
    training = Training(prepared, actors, copy, progress, stop)
    # A hung engine would hold up a transfer of weights, and with it the learner. Saving needs no engine.
    with stop.listening(), stop.when_overdue(actors.samplers.end):
        try:
            _restarting(training, actors, progress, stop)
        except KeyboardInterrupt:
            if stop.signals < 2:
                _save_before_leaving(training)
            raise


def _restarting(training: Training, actors: Actors, progress: Progress, stop: GracefulShutdown) -> None:
    """The engines are replaced one by one, as they fail. Whatever else fails restarts the learner."""
    failures, failed_at = 0, 0
    while True:
        try:
            with progress.doing("Loading the model"), stop.allowed():
                actors.start()
            return training.run()
        except RayError as error:
            reached, training.step = training.step or 0, None
            actors.learners.stop()
            with suppress(RayError):  # what the ranks had written may yet arrive
                training.saves.check(wait=True)
            raise_if_lasting(error, "the learner", THRIFT)
            failures, failed_at = (1 if reached > failed_at else failures + 1), max(reached, failed_at)
            if failures >= TRIES:
                raise given_up(error, "the learner", THRIFT) from error
            with stop.allowed():
                _log.warning("Restarting the learner from the last saved state: %s", error_summary(error))
                actors.samplers.abandon()


def _save_before_leaving(training: Training) -> None:
    try:
        if training.step:
            _log.info("Saving the state of step %d…", training.step)
            training.saves.save(training.step)
        training.saves.check(wait=True)
    except RayError as error:  # the signal may have gone to the actors too
        _log.warning("The newest state could not be saved: %s", error_summary(error))
