#include <utility>

#include "bench.hpp"
#include "drivers/driver.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view introduction =
    R"(kiln-bench checks and times Kiln's primitives. It takes benchdnn's command lines and batch files.

usage: kiln-bench [GLOBAL OPTIONS] --DRIVER { OPTION | PROBLEM }...
       kiln-bench [GLOBAL OPTIONS] --replay=LOG

An option holds until it is changed. A problem runs for every combination of the comma lists before it.

Examples:
  kiln-bench --matmul --wtag=ab,ba --attr-post-ops=,relu 64x128:128x32
  kiln-bench --matmul --dt=bf16:s4:bf16 --attr-scales=wei:per_ocic:bf16:128x1 1x4096:4096x4096
  kiln-bench --conv --dt=f32,bf16 --stag=axb --dtag=axb --attr-post-ops=relu mb1ic64ih56oc64kh3ph1
  kiln-bench --reduction --alg=sum,max --mode=P --roofline 1024x1024:1x1024
  kiln-bench --reorder --stag=nchw --dtag=nhwc --mode=P --vs=onednn 8x64x56x56
  kiln-bench --reorder --stag=ab --dtag=ba --list-impls --impl=all 32x32
  kiln-bench --engine=cuda --matmul --dt=bf16 --mode=P 4096x4096:4096x4096
  kiln-bench --matmul --mode=I --dump=asm 8x8:8x8
  kiln-bench --target=sve256 --matmul --dump=asm 8x8:8x8
  kiln-bench --matmul --input=src:a.npy+wei:b.npy --output=dst:c.npy 2x3:3x4
  kiln-bench --replay=app.log --vs=onednn --report=app.html

Drivers, with their problems and their options' defaults:
)";

constexpr std::string_view common_options = R"(
Options of every driver:
  --batch=FILE                 Read options and problems from FILE; - is standard input, a line at a time
  --reset                      Restore the driver's options
  --match=REGEX                Run only the cases whose reproducer matches
  --impl=A,B                   Use the first implementation whose name contains A or B
  --impl=all                   Run every implementation that applies, each as a case
  --skip-impl=A,B              Use the first whose name contains neither
  --ctx-exe=THREADS            Limit the threads (as does --ctx-init)
  --perf-template=def|csv|TEXT What a timed case prints, as in %prb%,%-time%,%-Gflops%
  --attr-post-ops=OP+OP...     As in sum:0.5+relu+add:f32:per_oc
  --attr-scales=ENTRY+...      As in src:common:0.25+wei:per_ocic:f16:32x1+dst:mx:e8m0:1x32; likewise --attr-zero-points
  --attr-rounding-mode=dst:stochastic[:SEED]
  --attr-deterministic=BOOL, --attr-scratchpad=library|user, --attr-fpmath=MODE, --attr-acc-mode=MODE

Global options:
  --mode=C                     C checks results, P times, F times briefly, S times one call, B checks that runs
                               repeat bit for bit, R runs unchecked, I only creates plans, L lists the cases
  --engine=cpu                 The device: cpu, cuda[:N], opencl[:N], or gpu[:N], which counts CUDA's devices first
  --target=NAME                Plan for any instruction set or GPU, such as sve256, amx or sm_90a. A CPU that this
                               machine lacks is interpreted and cannot be timed; a GPU's plans do not run
  --list-devices               Show the devices, and stop
  --vs=onednn                  Compare times (mode P) or results (mode C) with oneDNN; needs `make peers`
  --roofline                   Show each timed case's share of the FMA peak or of the bandwidth
  --jsonl=FILE                 Write one JSON object for each case; - is standard output
  --replay=LOG                 In place of a driver: time each problem of an ONEDNN_VERBOSE=1 log for 300 ms, rank them,
                               and say what Kiln would save; - is standard input
  --report=FILE.html           Write a page with a table and a chart of a replay or a timed run
  --tune[=FILE]                Time each case's schedules, and save the best where the library finds it
  --tuning=TEXT                Use this one, such as jit:packed:avx2+threads=4+l2=-1, or default
  --list-impls                 Show every implementation, and why it declines
  --dump=ir|asm                Show the kernels; a GPU's assembly is PTX or OpenCL C
  --input=TENSOR:FILE.npy+...  Use your own data for src, wei, bia, ...
  --output=dst:FILE.npy        Save the result
  --max-ms-per-prb=3000        The time for each timed case, clamped to between 10 and 60000
  --fix-times-per-prb=N        Time exactly N calls instead
  --cold-cache=none|wei|all    Go round copies of those tensors, so that they miss the caches
  --global-impl=, --global-skip-impl=   Override --impl and --skip-impl
  --start=N, --repeats-per-prb=N, --summary=no-impl+no-failures+impl-csv, --canonical=BOOL, --mem-check=BOOL
  -v1, -v2, -v5, -v99          Show each case first, skip causes, the implementation, every element

KILN_MAX_ISA=avx2 caps Kiln's instruction set, and ONEDNN_MAX_CPU_ISA=AVX2 oneDNN's. OMP_NUM_THREADS sets the threads.
The exit code is 0 if no case failed, 1 for a failure or a bad value, and 2 for an unknown option or a bad tensor.
)";

constexpr size_t line_width = 116;

}  // namespace

std::string help_text() {
  std::string text(introduction);
  for (const Driver& driver : drivers()) {
    text += fmt::format("  --{} {}\n", driver.name, driver.form);
    std::string line = "   ";
    for (const Option& option : driver.options) {
      if (option.is_attribute() || option.name.starts_with("ctx-")) continue;
      const std::string word = fmt::format(" --{}={}", option.name, option.default_value);
      if (line.size() + word.size() > line_width) text += std::exchange(line, "   ") + "\n";
      line += word;
    }
    text += line + "\n";
  }
  return text.append(common_options);
}

}  // namespace kiln::bench
