"""`submit`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def submit(
    *command: str,
    address: str,
    shared: Annotated[list[Path] | None, Parameter(negative=())] = None,
    detach: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Run a command as a Ray job, with the local files that it names, and follow its log.

    Parameters
    ----------
    command
        After --, what you would write after retainrl. Its out must be a URL or an absolute path.
    address
        The cluster's dashboard, such as http://127.0.0.1:8265.
    shared
        A folder that every node has at the same path. What lies in it is not uploaded.
    detach
        Return once the job is submitted. Without it, Ctrl-C has the job save and stop.
    """
    from cluster.cli import app
    from cluster.launch.submit.command import cluster_command
    from cluster.launch.submit.job import check_address, submit_job
    from cluster.launch.submit.uploads import Uploads

    check_address(address)
    uploads = Uploads(shared or ())
    sys.exit(submit_job(address, cluster_command(app, command, uploads), uploads, detach))
