"""A two-layer Llama from the mindformers package, data 2 x tensor 4.

    pip install --no-deps mindformers==2.0.0
    pip install pyyaml
    shardcheck check examples/mindformers_llama.py

Importing mindformers also imports its tokenizers, datasets and `hyper_parallel`. The model uses
none of them, so those that are not installed get empty stand-ins.
"""

import os
import sys
import tempfile
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import numpy as np
from mindspore import Tensor, communication, nn

DEVICES = 8
_UNUSED = {
    "cv2", "datasets", "deprecated", "ftfy", "hyper_parallel", "jieba", "mindpet", "nltk", "pandas",
    "pyarrow", "regex", "requests", "rouge_chinese", "sentencepiece", "setproctitle",
    "tensorboardX", "tiktoken", "tokenizers", "tqdm", "transformers", "urllib3",
}  # fmt: skip


class _Anything(type):
    """A class that can be subclassed, called, used as a decorator and asked for any attribute."""

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return MagicMock()


def _anything(name):
    if name.startswith("__"):
        raise AttributeError(name)
    methods = {"__init__": lambda *_, **__: None, "__call__": lambda _, x=None: x}
    return _Anything(name, (), methods)


class _StandIns(Loader):
    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=True) if name.split(".")[0] in _UNUSED else None

    def exec_module(self, module):
        module.__getattr__ = _anything


def build():
    sys.meta_path.append(_StandIns())
    with tempfile.TemporaryDirectory() as logs:
        os.environ["LOCAL_DEFAULT_PATH"] = logs  # or it writes ./output
        from mindformers.models.llama import LlamaConfig, LlamaForCausalLM
        from mindformers.modules.transformer import TransformerOpParallelConfig

        data, tensor = (2, 4) if communication.get_group_size() > 1 else (1, 1)
        config = LlamaConfig(
            batch_size=4,
            seq_length=16,
            vocab_size=64,
            hidden_size=32,
            num_layers=2,
            num_heads=4,
            multiple_of=16,
            compute_dtype="float32",
            param_init_type="float32",
            embedding_init_type="float32",
            parallel_config=TransformerOpParallelConfig(data, tensor),
        )
        net = LlamaForCausalLM(config)
    tokens = Tensor(np.random.default_rng(0).integers(1, 64, (4, 17)).astype(np.int32))
    step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.1, 0.9))
    return step.set_train(), [tokens]
