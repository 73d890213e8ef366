"""Whole kernels, on each device: control flow, memory, and their source."""

import re
from pathlib import Path

import numpy
import pytest

import kiln
from kiln import Tensor, tile

DEVICES = {device.kind: device for device in kiln.Device.all()}
MATRIX = numpy.arange(40, dtype=numpy.float32).reshape(5, 8)


def device_of_kind(kind):
    if kind not in DEVICES:
        pytest.skip(f"there is no {kind} device")
    return DEVICES[kind]


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def run(request):
    """Launches on copies of the arrays, and returns the last."""
    device = device_of_kind(request.param)

    def launch(body, grid, *arguments):
        copies = [kiln.to_device(each, device) if isinstance(each, numpy.ndarray) else each for each in arguments]
        tile.kernel(body).launch(grid, *copies)
        return kiln.to_numpy(copies[-1])

    return launch


def collatz():
    out = tile.output("steps", Tensor("s32", (None,)))
    n, steps = tile.IndexVar(tile.group_id(), "n"), tile.Var(tile.full((1, 1), 0, "s32"), "steps")
    tile.if_(n.value == 0, tile.return_)

    def count():
        steps.value += 1

    @tile.for_(lambda: n.value != 1, count)
    def _():
        @tile.if_(n.value % 2 == 0)
        def _():
            n.value //= 2

        @tile.else_if(n.value == 5)
        def _():
            n.value = 1

        @tile.else_
        def _():
            n.value = 3 * n.value + 1

    out.store(tile.group_id(), steps.value)


def test_loops_and_branches_follow_the_data(run):
    # The usual counts, but that 5 goes straight to 1.
    assert run(collatz, 8, numpy.full(8, -1, numpy.int32)).tolist() == [-1, 0, 1, 3, 2, 1, 4, 12]


def test_a_product_of_run_time_sizes(run):
    def product():
        a, b = (tile.input(name, Tensor("f32", (None, None))) for name in "ab")
        c = tile.output("c", Tensor("f32", (None, None)))
        row, column = 2 * tile.group_id(0), 32 * tile.group_id(1)
        sums = tile.Var(tile.full((2, 32), 0))

        @tile.loop(tile.ceil_div(a.extent(-1), 4))
        def _(k):
            sums.value = tile.dot(a.load((row, 4 * k), (2, 4)), b.load((4 * k, column), (4, 32)), sums.value)

        c.store((row, column), sums.value)

    a, b = MATRIX[:, :7], numpy.arange(7 * 40, dtype=numpy.float32).reshape(7, 40)
    numpy.testing.assert_array_equal(run(product, (3, 2), a, b, numpy.zeros((5, 40), numpy.float32)), a @ b)


def test_views_borders_and_positions(run):
    def views():
        x = tile.input("x", Tensor("f32", (5, 8)))
        assert (x.rank, x.type, x.extent(1).known) == (2, "f32", 8)
        rows = [
            x.with_fill(-1).load((1, 6), (1, 4)),
            x.with_border("clamp").load((9, 6), (1, 4)),
            x.with_border("clamp", 0).load((9, 6), (1, 4)),
            x.with_extent(1, tile.index_argument("end")).load((2, 0), (1, 4)),
            x.with_axes_swapped(0, 1).with_border("trusted").load((3, 0), (1, 4)),
            x.load((tile.constant([[4, 0]], "s32"), tile.dilated(1, 2)), (2, 4)),
        ]
        tile.output("y", Tensor("f16", (7, 4))).store((0, 0), tile.concat(rows, 0))

    assert run(views, 1, MATRIX, 3, numpy.zeros((7, 4), numpy.float16)).tolist() == [
        [14, 15, -1, -1],
        [38, 39, 39, 39],
        [38, 39, 0, 0],
        [16, 17, 18, 0],
        [3, 11, 19, 27],
        [33, 35, 37, 39],
        [1, 3, 5, 7],
    ]


def test_members_shared_memory_and_atomics(run):
    def totals():
        assert tile.request_members(2) in (1, 2)
        x, out = tile.input("x", Tensor("f32", (5, 8))), tile.output("out", Tensor("f32", (5,)))
        copy = tile.shared("copy", Tensor("f32", (8,)))
        tile.share_out(8, lambda at: copy.store(at, x.load((tile.group_id(), at))))
        tile.barrier()

        @tile.if_(tile.member() == 0)
        def _():
            total = copy.load(0, (1, 8)).sum(1)
            out.atomic_add(0, total)
            out.atomic_min(1, total)
            out.atomic_max(2, total)
            count = tile.to_float(tile.to_tile(tile.group_count()))
            tile.if_(tile.group_id() == 0, lambda: out.store(4, out.atomic_exchange(3, count)))

    assert run(totals, 5, MATRIX, numpy.full(5, 100, numpy.float32)).tolist() == [880, 28, 284, 5, 100]


@pytest.mark.parametrize(
    ("type", "value"), [("float32", 1.5), ("float64", 0.1), ("int32", -7), ("int64", 1 - 2**63), ("uint64", 2**64 - 1)]
)
def test_a_scalar_arrives_whole(run, type, value):
    def keep():
        scalar = tile.scalar_argument("scalar", type)
        tile.output("y", Tensor(type, (1,))).store(0, scalar)

    assert run(keep, 1, value, numpy.zeros(1, type)).tolist() == [value]


def test_images():
    device = device_of_kind("opencl")

    @tile.kernel
    def twice():
        texels = tile.input_image("source", Tensor("f32", (5, 8))).load((0, 4 * tile.group_id()), (5, 4))
        tile.output_image("result", Tensor("f32", (5, 8))).store((0, 4 * tile.group_id()), 2 * texels)

    result = tile.Image(0 * MATRIX, device)
    twice.launch(2, tile.Image(MATRIX, device), result)
    numpy.testing.assert_array_equal(result.to_numpy(), 2 * MATRIX)
    with pytest.raises(TypeError, match=r"ndarray; it must be a tile\.Image"):
        twice.compile(device).launch(2, MATRIX, result)
    with pytest.raises(ValueError, match="source is declared with the dimensions"):
        twice.launch(2, tile.Image(MATRIX[:2], device), result)


def test_print_writes_as_the_kernel_runs(capfd):
    printer = tile.kernel(lambda: tile.print("seen", tile.iota(3, 1))).compile()
    assert capfd.readouterr().out == ""
    printer.launch(1)
    assert capfd.readouterr().out == "seen[0,0]: 0 1 2\n"


def test_source_has_the_users_notes_and_its_parameters():
    def noted(note):
        x = tile.output("x", Tensor("f32", (None,)))
        tile.comment(note)
        at = tile.named("place", tile.group_id() * tile.group_id())
        x.store(at, tile.named("squared", x.load(at, (1, tile.lanes())) ** 2))

    source = tile.source_of(noted, "opencl", note="first\n#error second")
    assert all(word in source.text for word in ("place", "squared", "#error second", source.entry))
    assert not re.search(r"^\s*#error", source.text, re.MULTILINE)
    assert set(source.parameters) == {("buffer", "x", 0), ("extent", "x", 0)}
    assert source.threads_per_group == 32
    assert ".target sm_90a" in tile.source_of(tile.kernel(collatz), "sm_90a").text


def test_listings():
    compiled = tile.kernel(collatz).compile()
    assert "loop" in compiled.listing("ir")
    assert compiled.listing() != compiled.listing("ir")


def test_the_guides_examples_run():
    guide = Path(__file__).parents[2] / "docs" / "python-kernels.md"
    examples = re.findall(r"```python\n(.*?)```", guide.read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
