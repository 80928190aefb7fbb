"""The stock Cells whose verdict is not the usual one, and why."""

import re
from typing import NamedTuple


class Known(NamedTuple):
    """`ways` and `names` are patterns. `ours` marks a limit of shardcheck."""

    verdict: str
    ways: str
    names: str
    why: str
    ours: bool = False


APART, ALL = "(data_parallel|eager).*", ".*"
COMPILED = "(?!eager).*"
# The Cells that take no bfloat16: at all, in a graph, or eagerly.
_NEVER = """
    mint.nn.MaxPool2d mint.nn.Mish nn.AdaptiveAvgPool2d nn.AdaptiveAvgPool3d
    nn.AdaptiveMaxPool3d nn.AvgPool3d nn.BatchNorm1d nn.BatchNorm2d nn.BatchNorm3d nn.CELU
    nn.CTCLoss nn.ClipByNorm nn.Conv3dTranspose nn.EmbeddingLookupThor nn.FractionalMaxPool2d
    nn.FractionalMaxPool3d nn.GRU nn.InstanceNorm1d nn.InstanceNorm2d nn.InstanceNorm3d
    nn.KLDivLoss nn.LBeta nn.LPPool1d nn.LPPool2d nn.LRN nn.MSSSIM nn.MaxPool2dExt nn.MaxPool3d
    nn.Mish nn.Moments nn.MultiMarginLoss nn.MultilabelMarginLoss nn.ReLU6 nn.ReflectionPad1d
    nn.ReflectionPad2d nn.ReflectionPad3d nn.ReplicationPad1d nn.ReplicationPad2d nn.SSIM
    nn.SeLU nn.SoftmaxCrossEntropyWithLogits nn.Softsign nn.SyncBatchNorm
    nn.TripletMarginWithDistanceLoss nn.Unfold"""
_NOT_COMPILED = """
    mint.nn.ConvTranspose2d mint.nn.GroupNorm nn.AdaptiveAvgPool1d nn.AdaptiveMaxPool1d
    nn.BiDense nn.ConstantPad1d nn.ConstantPad2d nn.ConstantPad3d nn.CrossEntropyLoss nn.DiGamma
    nn.GRUCell nn.IGamma nn.LGamma nn.LSTMCell nn.MultiFieldEmbeddingLookup nn.RNNCell nn.RReLU
    nn.ZeroPad2d"""
_NOT_EAGERLY = """
    mint.nn.PReLU mint.nn.SyncBatchNorm nn.LSTM nn.MatDet nn.MatInverse nn.MatrixDiag
    nn.MatrixDiagPart nn.MatrixSetDiag nn.OneHot nn.PReLU nn.PReLUExt nn.ReplicationPad3d
    nn.TripletMarginLoss"""
_NO_BFLOAT16 = "MindSpore takes no bfloat16 for it"
KNOWN = [
    Known("error", ALL, r"nn\.(Conv2d|Dense|Embedding)Thor",
          "MindSpore cannot build it for Ascend: it uses an operator that `ops` no longer has"),
    Known("rejected", f"{COMPILED}bfloat16", "|".join((_NEVER + _NOT_COMPILED).split()),
          _NO_BFLOAT16),
    Known("rejected", "eager_bfloat16",
          r"mint\.nn\.MaxPool2d|nn\.(MaxPool2dExt|(Batch|Instance)Norm.d)", _NO_BFLOAT16),
    Known("unverified", "eager_bfloat16", r"nn\.SyncBatchNorm",
          "only one device is told that MindSpore takes no bfloat16 for it", ours=True),
    Known("error", "eager_bfloat16", r"nn\.MultiClassDiceLoss",
          "a CPU lacks one of its kernels for that type", ours=True),
    Known("error", "eager_bfloat16", "|".join((_NEVER + _NOT_EAGERLY).split()), _NO_BFLOAT16),
    Known("unverified", f"{COMPILED}bfloat16", r"nn\.(Tri[lu]|Matrix.*)",
          "the compiler folds a constant for which a CPU has no kernel", ours=True),
    Known("error", "eager.*", r"nn\.(MSSSIM|PSNR|SSIM)",
          "MindSpore's own code calls ScalarCast with a type that it refuses eagerly"),
    Known("rejected", "semi_auto.*", r"mint\.optim\.SGD",
          "MindSpore's compiler stops with an internal error in that mode"),
    Known("rejected", COMPILED, r"nn\.Matrix(Diag|DiagPart|SetDiag)",
          "MindSpore cannot compile its gradient, even for one device"),
    Known("rejected", COMPILED, r"nn\.(MatDet|MatInverse|TripletMarginLoss)",
          "MindSpore has no gradient rule for one of its operators"),
    Known("rejected", COMPILED, r"nn\.ReplicationPad3d",
          "MindSpore cannot compile its gradient for five dimensions, even for one device"),
    Known("rejected", "data_parallel|semi_auto|unreduced", r"nn\.L1Regularizer",
          "MindSpore cannot compile the sweep's step around it, even for one device"),
    Known("rejected", "data_parallel.*|unreduced", r"mint\.nn\.SyncBatchNorm",
          "MindSpore's compiler stops with an internal error"),
    Known("rejected", "semi_auto.*", r"mint\.nn\.LayerNorm|nn\.LayerNormExt",
          "MindSpore's compiler stops with an internal error in its sharding pass"),
    Known("rejected", "semi_auto.*", r".*\.SyncBatchNorm",
          "MindSpore allows no collective of the net's own in that mode"),
    Known("rejected", "semi_auto.*", r"nn\.ReplicationPad[12]d",
          "MindSpore's sharding rule for PadV3 takes only constant padding"),
    Known("rejected", "semi_auto.*",
          r".*\.MaxUnpool.d|mint\.nn\.Dropout2d"
          r"|nn\.(FractionalMaxPool2d|CTCLoss|IGamma|SmoothL1Loss|Dropout2dExt)",
          "MindSpore splits its batch, and leaves a shape or a second input whole"),
    Known("rejected", "semi_auto.*", r"nn\.Transformer(Encoder|Decoder)?",
          "it deep-copies lazy weights, which MindSpore then cannot slice"),
    Known("fail", ALL, r".*\.BatchNorm.d|nn\.(InstanceNorm.d|EmbeddingLookupThor)",
          "it keeps statistics of each rank's own rows"),
    Known("unverified", "unreduced", r"nn\.OneHot",
          "every batch gives it the same gradient, so its replicas never part"),
    Known("fail", APART, r"nn\.(RMSELoss|DiceLoss|MultiClassDiceLoss|L1Regularizer)",
          "its value for a batch is not the mean of its values for the parts"),
    Known("error", COMPILED, r"mint\.optim\.FusedAdamW",
          "it packs its weights by a write into a view, which a CPU refuses", ours=True),
    Known("unverified", "eager.*", r"nn\.(Mat(Det|Inverse|rix.*)|TripletMarginLoss)",
          "it has no kernel here. Compiled, MindSpore has no gradient for it", ours=True),
    Known("fail", "eager_bfloat16", r"nn\.ReduceLogSumExp",
          "its rounding depends on the batch's maximum, and is measured too low", ours=True),
    Known("unverified", ALL, r"nn\.AdamOffload", "its writes are not modelled", ours=True),
    Known("unverified", COMPILED, r"nn\.SampledSoftmaxLoss", "its sampler has no stand-in", True),
    Known("unverified", COMPILED, r"nn\.FractionalMaxPool2d", "no kernel for its gradient", True),
    Known("error", "eager.*", r"nn\.FractionalMaxPool2d", "no kernel for its gradient", ours=True),
    Known("unverified", "data_parallel", r"nn\.LGamma",
          "at a pole its gradient is 0 times infinity, which exact arithmetic cannot match", True),
]  # fmt: skip


def reason(name, way):
    fits = (k for k in KNOWN if re.fullmatch(k.ways, way) and re.fullmatch(k.names, name))
    return next(fits, None)


def verdict(name, way):
    found = reason(name, way)
    return found.verdict if found else "fail" if way == "unreduced" else "pass"
