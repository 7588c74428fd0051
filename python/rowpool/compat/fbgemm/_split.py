"""FBGEMM's training module that updates its rows in backward."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rowpool._numbers import integer
from rowpool.compat.fbgemm import _optimizers, _options, _training_state
from rowpool.compat.fbgemm._bounds import apply_mode, count_repairs, on_fault_for, rules_of
from rowpool.compat.fbgemm._enums import (
    BoundsCheckMode,
    CacheAlgorithm,
    ComputeDevice,
    EmbeddingLocation,
    EmbOptimType,
    PoolingMode,
    RecordCacheMetrics,
    SparseType,
    WeightDecayMode,
    member_of,
)
from rowpool.compat.fbgemm._optimizers import OptimizerArgs
from rowpool.compat.fbgemm._options import refuse
from rowpool.compat.fbgemm._training import BatchSizes, TrainingModule

_BOUNDS_VARIABLE = "FBGEMM_TBE_BOUNDS_CHECK_MODE"
_CACHE_WAYS = 32
_HYPER_PARAMETERS = ("lr", "eps", "beta1", "beta2", "weight_decay")


def _read_bounds(given: BoundsCheckMode) -> BoundsCheckMode:
    mode = member_of(BoundsCheckMode, given, "bounds_check_mode")
    if (text := os.environ.get(_BOUNDS_VARIABLE)) is not None:
        mode = member_of(BoundsCheckMode, int(text) if text.isdecimal() else text, _BOUNDS_VARIABLE)
    return rules_of(mode)


class SplitTableBatchedEmbeddingBagsCodegen(TrainingModule):
    """FBGEMM's class of this name, served by `rowpool.nn.EmbeddingTables`.

    An argument whose effect Rowpool lacks raises NotImplementedError. Those that only tune
    FBGEMM's cache, or that only serve a refused argument, are accepted.
    """

    def __init__(
        self,
        embedding_specs: list[tuple[int, int, EmbeddingLocation, ComputeDevice]],
        feature_table_map: list[int] | None = None,
        cache_algorithm: CacheAlgorithm = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,  # noqa: ARG002
        cache_precision: SparseType | None = None,  # noqa: ARG002
        weights_precision: SparseType = SparseType.FP32,
        output_dtype: SparseType = SparseType.FP32,
        enforce_hbm: bool = False,
        optimizer: EmbOptimType = EmbOptimType.EXACT_SGD,
        record_cache_metrics: RecordCacheMetrics | None = None,
        gather_uvm_cache_stats: bool | None = False,
        stochastic_rounding: bool = True,
        gradient_clipping: bool = False,
        max_gradient: float = 1.0,
        max_norm: float = 0.0,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.NONE,
        eta: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        ensemble_mode: Any = None,  # noqa: ARG002
        emainplace_mode: Any = None,  # noqa: ARG002
        counter_based_regularization: Any = None,
        cowclip_regularization: Any = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: str | int | torch.device | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        uvm_non_rowwise_momentum: bool = False,
        use_experimental_tbe: bool = False,  # noqa: ARG002
        prefetch_pipeline: bool = False,
        stats_reporter_config: Any = None,
        table_names: list[str] | None = None,
        optimizer_state_dtypes: Mapping[str, SparseType] | None = None,
        multipass_prefetch_config: Any = None,  # noqa: ARG002
        global_weight_decay: Any = None,  # noqa: ARG002
        uvm_host_mapped: bool = False,  # noqa: ARG002
        extra_optimizer_config: Any = None,
        tbe_input_multiplexer_config: Any = None,
        embedding_table_index_type: torch.dtype = torch.int64,
        embedding_table_offset_type: torch.dtype = torch.int64,
        embedding_shard_info: list[tuple[int, int, int, int]] | None = None,  # noqa: ARG002
        enable_raw_embedding_streaming: bool = False,
        res_params: Any = None,  # noqa: ARG002
    ) -> None:
        specs, device = _options.read_training_specs(embedding_specs, device)
        _options.check_cache_options(cache_algorithm, record_cache_metrics, gather_uvm_cache_stats)
        _options.check_index_type(embedding_table_index_type, "embedding_table_index_type")
        _options.check_index_type(embedding_table_offset_type, "embedding_table_offset_type")
        _optimizers.check_extras(optimizer_state_dtypes, extra_optimizer_config)
        for name, value, reason in [
            ("counter_based_regularization", counter_based_regularization, "rows are not counted"),
            ("cowclip_regularization", cowclip_regularization, "rows are not counted"),
            ("uvm_non_rowwise_momentum", uvm_non_rowwise_momentum, "state lies beside its table"),
            ("stats_reporter_config", stats_reporter_config, "nothing is reported"),
            ("tbe_input_multiplexer_config", tbe_input_multiplexer_config, "inputs are not copied"),
            ("enable_raw_embedding_streaming", enable_raw_embedding_streaming, "rows are not sent"),
        ]:
            if value:
                refuse(name, value, reason)
        kind, bounds = _optimizers.read_kind(optimizer), _read_bounds(bounds_check_mode)
        args = OptimizerArgs(
            learning_rate=learning_rate,
            stochastic_rounding=stochastic_rounding,
            gradient_clipping=gradient_clipping,
            max_gradient=max_gradient,
            max_norm=max_norm,
            eps=eps,
            beta1=beta1,
            beta2=beta2,
            weight_decay=weight_decay,
            weight_decay_mode=_optimizers.read_decay_mode(weight_decay_mode),
            eta=eta,
            momentum=momentum,
        )
        super().__init__(
            [(spec.rows, spec.dim) for spec in specs],
            feature_table_map,
            pooling_mode,
            weights_precision,
            output_dtype,
            device,
            optimizer=_optimizers.make_rule(kind, args),
            sparse=kind == EmbOptimType.NONE,
            max_gradient=max_gradient if gradient_clipping else None,
            stochastic_rounding=stochastic_rounding,
            on_fault=on_fault_for(bounds),
            **_options.read_placement(
                specs, enforce_hbm, cache_load_factor, cache_sets * _CACHE_WAYS
            ),
        )
        if unused := sorted(set(range(len(specs))) - set(self.feature_table_map)):
            raise ValueError(f"feature_table_map gives the tables {unused} no feature")
        for on_host in (False, True):
            self.tables._flat("storage", on_host).zero_()
        self._warnings = apply_mode(self.tables, bounds)
        self._specs, self._kind, self._args, self._bounds = specs, kind, args, bounds
        self.embedding_specs = embedding_specs
        self.table_names = table_names
        self.prefetch_pipeline = prefetch_pipeline
        if kind == EmbOptimType.NONE:
            self._parameter_name = "weights_dev"
            self._share_parameter()

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: BatchSizes | None = None,
        total_unique_indices: int | None = None,  # noqa: ARG002 - No count is needed.
        hash_zch_identities: Tensor | None = None,  # noqa: ARG002 - These two serve streaming.
        hash_zch_runtime_meta: Tensor | None = None,  # noqa: ARG002
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> Tensor:
        return self._look_up(
            indices,
            offsets,
            per_sample_weights,
            feature_requires_grad,
            batch_size_per_feature_per_rank,
            vbe_output,
            vbe_output_offsets,
        )

    def prefetch(
        self,
        indices: Tensor,
        offsets: Tensor,
        forward_stream: torch.cuda.Stream | None = None,  # noqa: ARG002 - Forward says which.
        batch_size_per_feature_per_rank: BatchSizes | None = None,
    ) -> None:
        """Brings a batch's rows into the cache, if there is one, on the current stream."""
        if self.tables.cache_bytes:
            sizes = batch_size_per_feature_per_rank
            blocks = None if sizes is None else self.tables.blocks(sizes)
            self.tables.prefetch(indices, offsets, blocks=blocks)

    def flush(self) -> None:
        """Brings the views of cached tables up to date."""
        self.tables.flush()

    def reset_cache_states(self) -> None:
        """Empties the cache, and so drops the updates that have not been flushed."""
        self.tables._discard_cache()

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        """Live views, one dict a table; for SGD the list is empty."""
        self._require_optimizer("optimizer state")
        states = map(self.tables.optimizer_state, range(len(self.dims)))
        return [state for state in states if state]

    def split_optimizer_states(self) -> list[list[Tensor]]:
        return [list(state.values()) for state in self.get_optimizer_state()]

    def get_optimizer_buffer(self, state: str) -> Tensor:
        self._require_optimizer("optimizer state")
        if (found := self._saved_tensors().get(state)) is None:
            raise ValueError(f"state is {state!r}; there is no such buffer")
        return found

    def get_learning_rate(self) -> float:
        """Waits for a GPU."""
        if self._kind == EmbOptimType.NONE:
            return self._args.learning_rate
        return self.tables.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._require_optimizer("learning rate")
        self.tables.set_learning_rate(lr)

    def update_hyper_parameters(self, params_dict: Mapping[str, float]) -> None:
        """Sets all of them or none."""
        self._require_optimizer("hyper-parameters")
        for name, value in params_dict.items():
            if name not in _HYPER_PARAMETERS:
                refuse(f"params_dict[{name!r}]", value, f"a key is one of {_HYPER_PARAMETERS}")
        changes: dict[str, Any] = dict(params_dict)
        rate = changes.pop("lr") if "lr" in changes else self.tables._exact_rate()
        args = self._args._replace(learning_rate=rate, **changes)
        rule = _optimizers.make_rule(self._kind, args)
        assert rule is not None
        self.tables.set_optimizer(rule)
        self._args = args

    def set_optimizer_step(self, step: int) -> None:
        """Sets the number of updates so far."""
        self._require_optimizer("step")
        if (step := integer(step, "step")) < 0:
            raise ValueError(f"step is {step}; it must be at least 0")
        self.tables.step.fill_(step)

    @property
    def optimizer(self) -> EmbOptimType:
        return self._kind

    @property
    def optimizer_args(self) -> OptimizerArgs:
        return self._args._replace(learning_rate=self.get_learning_rate())

    @property
    def stochastic_rounding(self) -> bool:
        return self._args.stochastic_rounding

    @property
    def weight_decay_mode(self) -> WeightDecayMode:
        return self._args.weight_decay_mode

    @property
    def bounds_check_mode_int(self) -> int:
        return self._bounds.value

    @property
    def bounds_check_warning(self) -> Tensor:
        """How many indices and offsets the mode WARNING repaired. Reading it waits for a GPU."""
        return count_repairs(self._warnings, self.current_device)

    @property
    def use_cpu(self) -> bool:
        if self.current_device.type == "meta":
            return self._specs[0].compute_device == ComputeDevice.CPU
        return self.current_device.type == "cpu"

    @property
    def weights_physical_placements(self) -> list[EmbeddingLocation]:
        return _training_state.locations_of(self.tables, self._location)

    @property
    def weights_dev(self) -> Tensor:
        return self._storage_if(self._location == EmbeddingLocation.DEVICE)

    @property
    def weights_host(self) -> Tensor:
        return self._storage_if(self._location == EmbeddingLocation.HOST)

    @property
    def weights_uvm(self) -> Tensor:
        """TorchRec looks here for a table whose spec says MANAGED, even with enforce_hbm."""
        if self.tables.host_tables:
            return self.tables._flat("storage", on_host=True)
        return self._storage_if(any(_options.is_managed(one.location) for one in self._specs))

    @property
    def _location(self) -> EmbeddingLocation:
        is_host = self.use_cpu and self._kind != EmbOptimType.NONE
        return EmbeddingLocation.HOST if is_host else EmbeddingLocation.DEVICE

    def _storage_if(self, is_there: bool) -> Tensor:
        storage = self.tables.storage
        return storage if is_there else storage.new_empty(0)

    def _require_optimizer(self, what: str) -> None:
        if self._kind == EmbOptimType.NONE:
            raise NotImplementedError(f"the optimizer is NONE, so the module has no {what}")

    def _saved_tensors(self, for_cpu: bool = False) -> dict[str, Tensor]:
        return _training_state.save_split(self.tables, self._location, for_cpu)

    def _copies_from(self, given: _training_state.Given) -> list[_training_state.Copy]:
        return _training_state.load_split(self.tables, given)
