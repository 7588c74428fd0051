# Each target installs what it needs: apt packages that are missing, and Python's into .venv.
# See docs/contributing.md.

PYTHON ?= python3
GPU ?= auto
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 1800
DEMO_LOG := build/demo-log
DATA ?= $(DEMO_LOG)
OLDEST_TORCH := torch==2.10.0

export VIRTUAL_ENV := $(CURDIR)/.venv
# The last is where scripts/install-nvcc.sh puts a compiler.
export PATH := $(VIRTUAL_ENV)/bin:$(PATH):$(VIRTUAL_ENV)/cuda/nvidia/cu13/bin
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export CTEST_PARALLEL_LEVEL := $(JOBS)
# Makes paths relative, so that the native, editable and wheel builds share their objects.
export CCACHE_BASEDIR := $(CURDIR)
# They must also call the compiler by one name, where CMake would say c++ and a wheel g++.
export CXX
ifeq ($(GPU),none)
# Or the demo and the tests would pick a card that the build cannot use.
export CUDA_VISIBLE_DEVICES :=
endif

# Recipes are expanded late, so these see a ccache that an earlier target installed.
CCACHE = $(shell command -v ccache)
DEFINES = ROWPOOL_GPU=$(GPU) $(LAUNCHERS)
LAUNCHERS = $(foreach language,C CXX CUDA,CMAKE_$(language)_COMPILER_LAUNCHER=$(CCACHE))
PIP_BUILD = --no-build-isolation $(addprefix -Ccmake.define.,$(DEFINES))

# Git fetches Highway where it is not installed.
apt_build := g++ libgtest-dev
apt_demo := $(apt_build) git ca-certificates
apt_test := $(apt_demo) ccache clang libboost-context-dev python3-dev
# Their reports need the symbolizer of llvm.
apt_sanitizers := clang-22 libclang-rt-22-dev llvm-22
apt_lint := $(apt_test) clang-format-22 clang-tidy-22

.NOTPARALLEL:
.PHONY: help demo install native test test-native test-emulator test-python test-all test-model \
	test-arm test-bang test-vendors test-private-device test-wheel test-git-url test-cpu-only \
	test-subproject test-threads fuzz emulator lint lint-deep hip hip-newer kernel-budget \
	sanitize-gpu wheel clean

help:
	@echo "make demo [DATA=FOLDER] | test | test-all | lint | fuzz | hip | kernel-budget | sanitize-gpu | wheel"

.venv/bin/uv:
	scripts/make-venv.sh $(PYTHON)

setup-%: requirements/%.txt .venv/bin/uv
	@scripts/apt-install.sh $(apt_$*)
	uv pip install -r $< --excludes requirements/excluded.txt
	@scripts/install-nvcc.sh $(GPU)

install: setup-demo
	uv pip install --no-deps --reinstall-package rowpool $(PIP_BUILD) -e .
	python -m rowpool info

demo: install
ifeq ($(DATA),$(DEMO_LOG))
	rm -rf $(DEMO_LOG)
	python examples/generate_log.py $(DEMO_LOG)
endif
	python examples/train_movielens.py "$(patsubst ~/%,$(HOME)/%,$(DATA))"

native: setup-test
	cmake --preset native $(addprefix -D,$(DEFINES))
	cmake --build --preset native

test: test-native test-emulator test-python

test-native: native
	ctest --preset native

emulator: setup-test
	cmake --preset emulator $(addprefix -D,$(LAUNCHERS))
	cmake --build --preset emulator

test-emulator: emulator
	ctest --preset emulator

# Each vendor, and the emulator's device that has its widest warp.
test-vendors: emulator
	for each in hip:1 maca:0 musa:1 corex:0; do \
		ROWPOOL_EMULATOR_VENDOR=$${each%:*} GTEST_FILTER="*emulator$${each#*:}*" \
			ctest --preset emulator --tests-regex '^(conformance|api)' || exit; \
	done

# It shares the emulator's folder, so that the kernels are compiled once.
test-private-device: setup-test
	cmake --preset emulator -DROWPOOL_TORCH=ON $(addprefix -D,$(LAUNCHERS))
	cmake --build --preset emulator --target rowpool_torch private_device
	ctest --preset emulator --tests-regex '^private_device$$'

test-arm: setup-test
	@scripts/apt-install.sh g++-aarch64-linux-gnu googletest qemu-user
	cmake --preset aarch64 $(addprefix -D,$(LAUNCHERS))
	cmake --build --preset aarch64
	ctest --preset aarch64

test-bang: setup-test
	@scripts/apt-install.sh clang-19
	cmake --preset bang-model $(addprefix -D,$(LAUNCHERS))
	cmake --build --preset bang-model
	ctest --preset bang-model

test-threads: setup-test
	@scripts/apt-install.sh $(apt_sanitizers)
	cmake --preset threads $(addprefix -D,$(LAUNCHERS))
	cmake --build --preset threads
	ctest --preset threads

# The emulator's large inputs are slow, so quick ones get more turns.
fuzz: setup-test
	@scripts/apt-install.sh $(apt_sanitizers)
	cmake --preset fuzz $(addprefix -D,$(LAUNCHERS))
	cmake --build --preset fuzz
	mkdir -p build/fuzz/corpus
	build/fuzz/tests/fuzz/fuzzer -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -len_control=0 \
		-entropic_scale_per_exec_time=1 -timeout=60 -artifact_prefix=build/fuzz/ build/fuzz/corpus

# The workers share the cores, so idle threads must not spin. Each holds its own copy of torch.
test-python: setup-test install
	OMP_WAIT_POLICY=PASSIVE python -m pytest -m "not download" \
		--numprocesses=$(JOBS) --maxprocesses=4 --dist=worksteal

test-all: test test-threads test-arm test-bang test-vendors test-private-device test-model \
	test-wheel test-git-url test-cpu-only test-subproject lint-deep hip hip-newer

test-model: setup-test install
	python -m pytest -m download

# One wheel, under the oldest PyTorch and the newest.
test-wheel: setup-test wheel
	scripts/test-install.sh dist/rowpool-*.whl $(OLDEST_TORCH) $(GPU)
	scripts/test-install.sh dist/rowpool-*.whl torch $(GPU)

# It installs the last commit, not the working tree.
test-git-url: setup-test
	$(LAUNCHERS) scripts/test-install.sh git+file://$(CURDIR) $(OLDEST_TORCH) auto

# As if no nvcc were found.
test-cpu-only: setup-test
	rm -f build/cpu-only/dist/*.whl
	uv build --wheel $(PIP_BUILD) -Cbuild-dir=build/cpu-only --out-dir build/cpu-only/dist \
		-Ccmake.define.ROWPOOL_NVCC=OFF 2>&1 | tee build/cpu-only.log
	grep "this build is CPU-only" build/cpu-only.log
	scripts/test-install.sh build/cpu-only/dist/rowpool-*.whl torch none

# The second needs no card to run, and compiles soonest without optimization.
test-subproject: setup-test
	@scripts/install-nvcc.sh cuda
	$(LAUNCHERS) CMAKE_BUILD_TYPE=Release scripts/test-subproject.sh cuda
	$(LAUNCHERS) scripts/test-subproject.sh emulator

lint: ANALYSIS := shallow
lint-deep: ANALYSIS := deep
lint lint-deep: setup-lint
	ruff check
	ruff format --check
	mypy
	cmake --preset lint
	scripts/lint-cpp.sh build/lint $(JOBS) $(ANALYSIS)

# The version is that of the preset's compiler.
hip: LLVM := 15
hip-newer: LLVM := 19
hip-newer: build/rocm-device-libs
hip hip-newer: setup-build
	@scripts/apt-install.sh hipcc $(addsuffix -$(LLVM),clang clang-tools lld llvm)
	cmake --preset $@
	cmake --build --preset $@
	python scripts/amd_kernels.py --llvm=$(LLVM) build/$@/librowpool.so

# Debian's are older than these chips.
build/rocm-device-libs:
	@command -v micromamba >/dev/null || \
		{ echo "error: put micromamba on PATH. It fetches ROCm's device libraries." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --override-channels \
		--channel conda-forge --no-deps rocm-device-libs=6.4.3

kernel-budget: native
	python scripts/kernel_budget.py build/native/librowpool.so

sanitize-gpu: native
	scripts/sanitize-gpu.sh build/native/tests/conformance/conformance_test --gtest_filter='*cuda0:-Large*'

wheel: setup-demo
	rm -f dist/rowpool-*.whl
	uv build --wheel $(PIP_BUILD)

clean:
	rm -rf build dist
