"""Peers' times that were measured apart from any run, by the same method on one model of card."""

from collections.abc import Iterator

from rowpool.bench.report import Result

DEVICE = "NVIDIA H100 80GB HBM3"
FBGEMM, FLASHINFER, COMPILED = "fbgemm_h100", "flashinfer_h100", "compile_h100"
PEERS = {FBGEMM: "FBGEMM 1.6.0", FLASHINFER: "FlashInfer", COMPILED: "torch.compile"}

MICROSECONDS: dict[tuple[str, str], dict[str, float]] = {
    (FBGEMM, "forward"): {
        "T1": 519, "T2": 187, "T3": 160, "T4": 179, "T5": 103, "T6": 36, "T7": 270,
        "I1": 221, "I2": 267, "I3": 278, "I4": 151, "I5": 298, "I6": 9.3, "I7": 119, "I8": 119,
    },
    (FBGEMM, "step"): {
        "T1": 2617, "T2": 1123, "T3": 1142, "T4": 821, "T5": 404, "T6": 173, "T7": 1157,
    },
    (FLASHINFER, "forward"): {"R1": 1.6, "R2": 2.0, "R3": 18.3, "R4": 132},
    (COMPILED, "forward"): {"R2": 3.3, "R4": 129},
}  # fmt: skip


def results(workload: str) -> Iterator[Result]:
    for (peer, phase), times in MICROSECONDS.items():
        if workload in times:
            note = f"{PEERS[peer]} on this model of card by the same method, not rerun"
            yield Result(workload, phase, peer, "quoted", times[workload], note=note)
