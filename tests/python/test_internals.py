"""A release of PyTorch may drop any private name."""

import subprocess
import sys

WITHOUT_PRIVATE_NAMES = """
import pytest, torch, torch._dynamo, torch.fx.experimental.sym_node as sym_node

del torch._C._autograd._get_current_graph_task_keep_graph, torch.autograd._is_checkpoint_valid
del torch._compile._disable_dynamo, sym_node.DynamicInt
import rowpool

ids, offsets = torch.tensor([1, 2]), torch.tensor([0, 2])
rowpool.nn.EmbeddingBag(3, 4)(ids, offsets).sum().backward()
rowpool.nn.EmbeddingTables([(3, 4)], optimizer=None)(ids, offsets).sum().backward()
tables = rowpool.nn.EmbeddingTables([(3, 4)])
with torch.no_grad():
    assert torch.equal(tables(ids, offsets)[0], tables.weight(0)[ids].sum(0))
with pytest.raises(NotImplementedError, match="needs torch.autograd._is_checkpoint_valid"):
    tables(ids, offsets).sum().backward()
"""


def test_a_missing_private_name_breaks_only_what_needs_it():
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], check=True)
