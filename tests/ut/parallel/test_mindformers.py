from importlib.util import find_spec

import pytest

from shardcheck import assert_equivalent, load_case
from tests.ut.helpers import ROOT


@pytest.mark.nightly
def test_a_llama_that_we_did_not_write_equals_one_device():
    assert find_spec("mindformers"), "`make nightly` installs mindformers"
    plan = assert_equivalent(load_case(ROOT / "examples" / "mindformers_llama.py")).plan
    assert plan.parameter("model.layers.1.attention.wq.weight").local_shape == (8, 32)
