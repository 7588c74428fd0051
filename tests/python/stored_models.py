"""What the files in frozen/ hold. Rowpool 0.1 wrote them, and they must never be written again."""

import torch

import rowpool
from rowpool import optim, rotary
from rowpool.compat import fbgemm
from rowpool.nn import Embedding, EmbeddingBag, EmbeddingTables, QuantizedTables

SHAPES = [(3, 4), (2, 4)]
BATCH = torch.tensor([2, 0, 2, 1, 1]), torch.tensor([0, 2, 3, 3, 5])
RULES = [
    optim.SGD(0.25),
    optim.RowwiseAdagrad(0.25, weight_decay=0.5, decoupled_decay=True, max_norm=8.0),
    optim.Adagrad(0.25),
    optim.Adam(0.25, betas=(0.5, 0.75)),
    optim.PartialRowwiseAdam(0.25),
    optim.LAMB(0.25),
    optim.PartialRowwiseLAMB(0.25),
    optim.LARS(0.25, trust=0.5),
]
FORMATS = ["float32", "float16", "bfloat16", "float8", "float8_e5b15", "int8", "int4", "int2"]
FORMATS += ["int8_back", "int4_back", "int2_back"]


def rows(table):
    count, dim = SHAPES[table % 2]
    return (torch.arange(count * dim).view(count, dim) * 7 % 16 - 5.0) / 4 + table


def make_modules():
    """By name, untrained, and with rows that have not been set."""
    host, kinds = fbgemm.EmbeddingLocation.HOST, [fbgemm.SparseType.INT8, fbgemm.SparseType.FP16]
    return torch.nn.ModuleDict(
        {type(rule).__name__: EmbeddingTables(SHAPES, optimizer=rule) for rule in RULES}
        | {
            "no_optimizer": EmbeddingTables(SHAPES, optimizer=None),
            "half_on_host": EmbeddingTables(
                SHAPES, dtype=torch.float16, stochastic_rounding=False, host_tables=[1]
            ),
            "embedding": Embedding(*SHAPES[0]),
            "embedding_bag": EmbeddingBag(*SHAPES[0]),
            "quantized": QuantizedTables(
                [SHAPES[table % 2] for table in range(len(FORMATS))],
                FORMATS,
                feature_tables=[6, 1],
                pooling="mean",
                output_dtype=torch.float16,
            ),
            "fbgemm_split": fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
                [(*shape, host, fbgemm.ComputeDevice.CPU) for shape in SHAPES],
                optimizer=fbgemm.EmbOptimType.PARTIAL_ROWWISE_ADAM,
            ),
            "fbgemm_dense": fbgemm.DenseTableBatchedEmbeddingBagsCodegen(SHAPES, use_cpu=True),
            "fbgemm_inference": fbgemm.IntNBitTableBatchedEmbeddingBagsCodegen(
                [("", *shape, kind, host) for shape, kind in zip(SHAPES, kinds, strict=True)],
                device="cpu",
            ),
        }
    )


def make_trained_modules():
    modules, remapping = make_modules(), torch.tensor([2, -1, 0, 1])
    for name, module in modules.items():
        if isinstance(module, QuantizedTables):
            for table in range(len(FORMATS)):
                module.replace_rows(table, torch.arange(len(rows(table))), rows(table))
            module.set_remappings([remapping if name == "int4" else None for name in FORMATS])
        elif name == "fbgemm_inference":
            module.set_index_remappings([remapping, None])
        elif name.startswith("embedding"):
            module.weight.detach().copy_(rows(0))
        else:
            tables = module.tables if name.startswith("fbgemm") else module
            for table in range(len(SHAPES)):
                tables.weight(table).copy_(rows(table))
            if tables.optimizer is not None:
                tables.seed.fill_(-12345)
                tables(*BATCH).square().sum().backward()
                tables.set_learning_rate(0.125)
    return modules


def make_values():
    """All else that `torch.save` may be given."""
    scalings = [
        rotary.Linear(2.0),
        rotary.Ntk(2.0),
        rotary.DynamicNtk(2.0, 64),
        rotary.Yarn(2.0, 64, attention_factor=1.5),
        rotary.Llama3(2.0, 64),
        rotary.LongRope(2.0, 64, [1.0, 2.0], [3.0, 4.0]),
    ]
    return {
        "rules": RULES,
        "scalings": scalings,
        "rows": rowpool.quantize(rows(0), "int4", row_alignment=8),
        "rope": [
            rotary.Frequencies(torch.tensor([2**62, 2**61]), 0.5),
            rotary.Ragged(BATCH[1]),
            rotary.HeadNorm(rows(0)[0], None, 0.25),
            rotary.PagedCache(None, rows(0).view(1, 3, 1, 4)),
        ],
        "rate": make_trained_modules()["Adam"].as_optimizer().state_dict(),
    }
