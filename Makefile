# Short names for the usual jobs. The build itself is CMake's.
#
#   make demo        build the library and kiln-bench, then check and time a few real layers
#   make test        build everything and run the tests; long suites take a seeded sample
#   make test-full   the same, with every case; for the checks that it leaves out, see test-sanitizers
#   make test-sanitizers
#                    the C++ tests under AddressSanitizer and UBSan (test-asan), then those of threads under
#                    ThreadSanitizer (test-tsan). Each has its own build. It is too slow for .ci/run.
#   make test-aarch64, make test-aarch64-full
#                    cross-build for AArch64, and run the tests that depend on the chip on emulated CPUs
#   make test-python build the wheel, install it in a clean environment, and test it there against PyTorch
#   make fuzz        fuzz the parsers of batch files, logs, .npy files and tags, for FUZZ_SECONDS each
#   make lint        check the C++ with clang-format and clang-tidy, and the Python with ruff and mypy
#   make format      format the C++ in place
#   make peers       install oneDNN into .peers/, for kiln-bench --vs=onednn
#
# On Debian and Ubuntu each job installs the packages that it lacks. Elsewhere CMake names or fetches them.

BUILD ?= build
JOBS ?= $(shell nproc)
# CMake reads this only for a new build folder.
export CMAKE_GENERATOR ?= Ninja

BUILD_PACKAGES := g++ ccache cmake ninja-build git ca-certificates libfmt-dev libxbyak-dev nlohmann-json3-dev \
                  libgtest-dev libgmock-dev librapidcheck-dev
# PoCL runs the GPU kernels on the CPU, and GNU's assembler checks AArch64's encodings.
TEST_PACKAGES := pkgconf pocl-opencl-icd ocl-icd-libopencl1 binutils-aarch64-linux-gnu
# It brings ocloc, which builds them for Intel's GPUs. Without such a GPU it adds no OpenCL device.
OPTIONAL_TEST_PACKAGES := $(if $(filter x86_64,$(shell uname -m)),intel-opencl-icd)
AARCH64_PACKAGES := g++-aarch64-linux-gnu qemu-user googletest
FUZZ_TARGETS ?= batch log npy tag
FUZZ_SECONDS ?= 600
DEMO_DRIVERS := matmul reduction reorder softmax lnorm sdpa conv
CXX_FILES = $(shell find include python src tools tests examples cmake -name '*.[ch]pp' -o -name '*.[ch]')
VENV = $(BUILD)/venv
TEST_VENV = $(abspath $(BUILD))/test-venv
UV = UV_HTTP_TIMEOUT=600 $(VENV)/bin/uv

# The wheel's build takes the library's objects from the main build, through ccache. For that it has the same compiler,
# by the same name, and a folder beside the main one, from which relative paths are the same.
WITH_CCACHE = CXX=$${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache)
WHEEL_BUILD = $(abspath $(BUILD))-wheel
export CCACHE_BASEDIR ?= $(CURDIR)

# clang-tidy borrows GCC's omp.h, since installing Clang's own would remove that of any other Clang version. The macro
# hides the one attribute in it that Clang lacks. Most of the time goes to the standard library's templates, so only
# those that are used are parsed; and huge pages save a tenth of the rest. The units are in the build folder, which may
# be anywhere, so the configuration is named.
TIDY_FLAGS = -extra-arg=-idirafter$(shell g++ -print-file-name=include) '-extra-arg=-D__malloc__(free)=__malloc__' \
             -extra-arg=-fdelayed-template-parsing -extra-arg=-Wno-delayed-template-parsing-in-cxx20 \
             -extra-arg=-Wno-unknown-warning-option -config-file=$(CURDIR)/.clang-tidy

.DEFAULT_GOAL := demo
.NOTPARALLEL:
.PHONY: configure demo test test-full test-aarch64 test-aarch64-full fuzz lint lint-python format peers \
        python-tools python-test-packages wheel test-python test-sanitizers test-asan test-tsan

configure:
	@tools/install-packages $(BUILD_PACKAGES)
	$(WITH_CCACHE) cmake -S . -B $(BUILD)

demo: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target kiln-bench
	@for driver in $(DEMO_DRIVERS); do \
	  printf '\nChecking %s\n' $$driver; \
	  $(BUILD)/kiln-bench --$$driver --mode=C --batch=benchmarks/demo/$$driver.batch || exit; \
	  printf '\nTiming %s\n' $$driver; \
	  $(BUILD)/kiln-bench --$$driver --mode=P --max-ms-per-prb=200 --batch=benchmarks/demo/$$driver.batch || exit; \
	done

# Tests share the cores, so a thread that waits must sleep, not spin.
test test-full: configure
	@tools/install-packages $(TEST_PACKAGES)
	@tools/install-packages --optional $(OPTIONAL_TEST_PACKAGES)
	cmake --build $(BUILD) --parallel $(JOBS)
	OMP_WAIT_POLICY=passive ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error --progress
test test-full test-python test-asan test-tsan: export KILN_CACHE_DIR =
test test-full test-python test-asan: export POCL_CACHE_DIR = $(abspath $(BUILD))/pocl-cache
test-full test-aarch64-full: export KILN_TEST_FULL = 1

test-sanitizers: test-asan test-tsan

# -Og builds much sooner than -O1. oneDNN is left out: it brings a C++ library of its own.
CONFIGURE_SANITIZED = $(WITH_CCACHE) cmake -S . -DCMAKE_BUILD_TYPE=Sanitized -DKILN_PEERS_DIR=/nonexistent
SANITIZED_FLAGS := -Og -g1 -fno-omit-frame-pointer -fno-sanitize-recover=all -Wno-maybe-uninitialized
SANITIZED_CTEST = OMP_WAIT_POLICY=passive ctest --parallel $(JOBS) --output-on-failure --no-tests=error --progress

# The packages' programs are built without the sanitizers, so they could not load this library. Intel's OpenCL driver
# loads libraries in a way that AddressSanitizer forbids.
test-asan: export OCL_ICD_VENDORS = pocl.icd
# Otherwise GCC 12's leak check can crash at exit, on the thread-local storage of libraries that were loaded late.
test-asan: export ASAN_OPTIONS = intercept_tls_get_addr=0
test-asan:
	@tools/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	$(CONFIGURE_SANITIZED) -B $(BUILD)/asan \
	  -DCMAKE_CXX_FLAGS='$(SANITIZED_FLAGS) -fsanitize=address,undefined,float-cast-overflow -D_GLIBCXX_ASSERTIONS'
	cmake --build $(BUILD)/asan --parallel $(JOBS)
	UBSAN_OPTIONS=print_stacktrace=1 LSAN_OPTIONS=suppressions=$(CURDIR)/tests/foreign-leaks.txt:print_suppressions=0 \
	  $(SANITIZED_CTEST) --test-dir $(BUILD)/asan --exclude-regex '^package\.'

# GCC's ThreadSanitizer may not start where addresses are randomised.
test-tsan:
	@tools/install-packages $(BUILD_PACKAGES)
	$(CONFIGURE_SANITIZED) -B $(BUILD)/tsan -DCMAKE_CXX_FLAGS='$(SANITIZED_FLAGS) -fsanitize=thread'
	cmake --build $(BUILD)/tsan --parallel $(JOBS) --target kiln_process_tests
	TSAN_OPTIONS=halt_on_error=1 setarch --addr-no-randomize env \
	  $(SANITIZED_CTEST) --test-dir $(BUILD)/tsan/tests/process --tests-regex '^process\.Threads\.'

# -O1 builds sooner than -O2, but GCC then takes std::optional's value for uninitialised.
test-aarch64 test-aarch64-full:
	@tools/install-packages $(BUILD_PACKAGES) $(AARCH64_PACKAGES)
	cmake -S . -B $(BUILD)/aarch64 --toolchain cmake/aarch64-linux-gnu.cmake \
	  -DCMAKE_CXX_FLAGS_RELEASE='-O1 -DNDEBUG -Wno-maybe-uninitialized'
	cmake --build $(BUILD)/aarch64 --parallel $(JOBS) --target kiln_emulated_tests
	OMP_WAIT_POLICY=passive ctest --test-dir $(BUILD)/aarch64/tests/emulated --parallel $(JOBS) --output-on-failure \
	  --no-tests=error $(if $(filter 1,$(KILN_TEST_FULL)),,--label-exclude full)

# A fuzzer keeps its corpus, and any input that fails, in $(BUILD)/fuzz.
fuzz: configure
	@tools/install-packages clang-19 libclang-rt-19-dev
	cmake --build $(BUILD) --parallel $(JOBS) --target $(FUZZ_TARGETS:%=kiln_fuzz_%)
	for target in $(FUZZ_TARGETS); do \
	  mkdir -p $(BUILD)/fuzz/$$target && \
	  $(BUILD)/kiln-fuzz-$$target -max_total_time=$(FUZZ_SECONDS) -timeout=10 -print_final_stats=1 \
	    -dict=tests/fuzz/$$target.dict -artifact_prefix=$(BUILD)/fuzz/$$target- \
	    $(BUILD)/fuzz/$$target tests/fuzz/seeds/$$target || exit; \
	done

wheel: python-tools
	@tools/install-packages $(BUILD_PACKAGES)
	rm -rf $(WHEEL_BUILD)/dist
	$(WITH_CCACHE) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(VENV)/bin/pip wheel . --verbose --no-deps --no-build-isolation \
	  --check-build-dependencies --config-settings build-dir=$(WHEEL_BUILD) --wheel-dir $(WHEEL_BUILD)/dist

# From the root folder, and with -I, only the installed package can be imported.
test-python: wheel python-test-packages
	@tools/install-packages $(TEST_PACKAGES)
	$(UV) pip install --quiet --python $(TEST_VENV) --reinstall-package kiln-dnn $(WHEEL_BUILD)/dist/*.whl
	cd / && OMP_WAIT_POLICY=passive $(TEST_VENV)/bin/python -I -m pytest -p no:cacheprovider $(CURDIR)/tests/python

# PyTorch brings 3 GB of CUDA's libraries, which uv fetches in parallel.
python-test-packages: $(VENV)/ready
	$(UV) venv --quiet --allow-existing --python $(VENV) $(TEST_VENV)
	$(UV) pip install --quiet --python $(TEST_VENV) --group test

python-tools: $(VENV)/ready
$(VENV)/ready: pyproject.toml
	@tools/install-packages python3-venv python3-dev
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv
	$(UV) pip install --quiet --python $(VENV) --group tools
	@touch $@

TIDY = GLIBC_TUNABLES=glibc.malloc.hugetlb=1 run-clang-tidy-19 -quiet -j $(JOBS) $(TIDY_FLAGS)
lint: configure lint-python
	@tools/install-packages clang-format-19 clang-tidy-19
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(TIDY) -p $(BUILD) -source-filter '(?!.*/(_deps|nanobind|_core.dir)/)'

# The extension module is not in the main build, so its compiler commands come from a folder of their own.
lint-python: python-tools
	$(VENV)/bin/ruff check --no-cache .
	$(VENV)/bin/ruff format --no-cache --check .
	$(VENV)/bin/mypy --cache-dir $(BUILD)/mypy-cache
	@tools/install-packages $(BUILD_PACKAGES) clang-tidy-19
	cmake -S . -B $(BUILD)/lint-python --log-level=warning -DKILN_BUILD_PYTHON=ON -DKILN_BUILD_TESTS=OFF \
	  -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	$(TIDY) -p $(BUILD)/lint-python -source-filter '.*/_core.dir/'

format:
	@tools/install-packages clang-format-19
	@clang-format-19 -i $(CXX_FILES)

peers:
	@command -v micromamba >/dev/null || { \
	  echo "make peers needs micromamba on PATH; see https://mamba.readthedocs.io to install it" >&2; exit 1; }
	micromamba create -y -p "$(CURDIR)/.peers" -c conda-forge 'onednn>=3.13=*omp*'
