import gc

import pytest
import torch

from rowpool.bench.timing import Round


@pytest.mark.graph
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_dead_graph_does_not_fail_a_capture():
    count = torch.zeros(1, device="cuda")
    earlier = [Round([count.clone], count.device)]

    def call():
        if torch.cuda.is_current_stream_capturing():
            cycle = [earlier.pop()]
            cycle.append(cycle)
            del cycle
            assert [[] for _ in range(10 * gc.get_threshold()[0])]  # Enough to start a collection.
        count.add_(1)

    adding = Round([call], count.device)
    count.zero_()
    adding.run()
    assert (earlier, count.item(), gc.isenabled()) == ([], 1, True)
