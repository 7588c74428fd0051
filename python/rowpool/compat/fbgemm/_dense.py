"""FBGEMM's training module that leaves the update to an optimizer of PyTorch's."""

from torch import Tensor
from torch.nn import Parameter

from rowpool._gpu import has_gpu
from rowpool.compat.fbgemm import _training_state
from rowpool.compat.fbgemm._enums import PoolingMode, SparseType
from rowpool.compat.fbgemm._options import read_device, refuse
from rowpool.compat.fbgemm._training import BatchSizes, TrainingModule


class DenseTableBatchedEmbeddingBagsCodegen(TrainingModule):
    """FBGEMM's class of this name, served by `rowpool.nn.EmbeddingTables`.

    The rows are one flat parameter, `weights`, which gets a dense gradient.
    """

    weights: Parameter
    _parameter_name = "weights"

    def __init__(
        self,
        embedding_specs: list[tuple[int, int]],
        feature_table_map: list[int] | None = None,
        weights_precision: SparseType = SparseType.FP32,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        use_cpu: bool = False,
        output_dtype: SparseType = SparseType.FP32,
        use_mtia: bool = False,
    ) -> None:
        if use_mtia:
            refuse("use_mtia", use_mtia, "tables lie on a CPU or a GPU")
        if not use_cpu and not has_gpu():
            raise ValueError("use_cpu is False, but there is no GPU")
        super().__init__(
            embedding_specs,
            feature_table_map,
            pooling_mode,
            weights_precision,
            output_dtype,
            read_device("cpu" if use_cpu else None),
            optimizer=None,
        )
        self.embedding_specs = embedding_specs
        self.weights_physical_offsets.append(self.weights.numel())
        self.weights.detach().normal_()

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: BatchSizes | None = None,
    ) -> Tensor:
        sizes = batch_size_per_feature_per_rank
        return self._look_up(indices, offsets, per_sample_weights, feature_requires_grad, sizes)

    @property
    def use_cpu(self) -> bool:
        return self.current_device.type == "cpu"

    def _saved_tensors(self, for_cpu: bool = False) -> dict[str, Tensor]:  # noqa: ARG002
        return _training_state.save_dense(self.tables)

    def _copies_from(self, given: _training_state.Given) -> list[_training_state.Copy]:
        return _training_state.load_dense(self.tables, given)
