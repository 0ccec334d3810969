import json
import re

import pytest
import torch

from sampling.checkpoints.checks import check_models
from sampling.checkpoints.find import open_sources
from sampling.checkpoints.load import read_weights
from sampling.records.errors import UsageError


def opened(*sources, base=None):
    (source,) = open_sources([str(each) for each in sources], base and str(base), pool=True)
    return source


def newest(*sources, base=None):
    return opened(*sources, base=base).checkpoints[-1]


def steps(source):
    return [(saved.name, saved.step) for saved in source.checkpoints]


def refusal(*sources, base=None):
    with pytest.raises(UsageError) as caught:
        check_models(opened(*sources, base=base).checkpoints, {})
    return str(caught.value)


def assert_names(message, *parts):
    """Assert that one line of the message has these files, keys or figures, in order, whatever its prose."""
    assert re.search(".*".join(re.escape(str(part)) for part in parts), message), message


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-100])


def assert_reads_as(saved, model, atol=0.0):
    check_models([saved], {})
    weights = dict(read_weights(saved, saved.location, torch.float32))
    torch.testing.assert_close(weights, dict(model.state_dict()), atol=atol, rtol=0)
