"""Drives the program that KILN_BENCH names through benchmarks/kiln_bench.py, on the CPU."""

import os
import tempfile
import unittest
from pathlib import Path

from kiln_bench import Bench, BenchError, Case, Operand, list_cases

PROGRAM = Path(os.environ["KILN_BENCH"])


class KilnBenchTest(unittest.TestCase):
    def bench(self, driver: str, *options: str, timeout_seconds: float = 120) -> Bench:
        bench = Bench(PROGRAM, driver, ["--fix-times-per-prb=1", *options], timeout_seconds)
        self.addCleanup(bench.close)
        return bench

    def test_a_batch_file_gives_each_combination_as_a_case(self) -> None:
        with tempfile.NamedTemporaryFile("w") as batch:
            batch.write("--wtag=ab,ba 2x3:3x4 # A comment\n--reset --attr-post-ops=relu 5x6:6x7\n")
            batch.flush()
            cases = list_cases(PROGRAM, "matmul", Path(batch.name))
        self.assertEqual([case.label() for case in cases], ["2x3:3x4 ab", "2x3:3x4 ba", "5x6:6x7 relu"])
        self.assertEqual([case.option("wtag", "any") for case in cases], ["ab", "ba", "any"])

    def test_a_missing_batch_file_is_named(self) -> None:
        with self.assertRaisesRegex(BenchError, "absent.batch"):
            list_cases(PROGRAM, "matmul", Path("absent.batch"))

    def test_a_result_describes_the_tensors_and_options_do_not_carry_over(self) -> None:
        bench = self.bench("matmul")
        result = bench.time(Case("matmul", ("--wtag=ba", "--bia-dt=bf16", "2x3:3x4")))
        self.assertIsNotNone(result.milliseconds)
        self.assertEqual((result.operations, result.bytes), (48, 112))
        self.assertEqual(result.operands["wei"], Operand("f32", [3, 4], [1, 3]))
        self.assertEqual(result.operands["bia"], Operand("bf16", [1, 4], [4, 1]))
        result = bench.time(Case("matmul", ("2x3:3x4",)))
        self.assertEqual(list(result.operands), ["src", "wei", "dst"])
        self.assertEqual(result.operands["wei"].strides, [4, 1])

    def test_a_failure_has_a_reason_and_spares_the_next_case(self) -> None:
        bench = self.bench("reorder")
        self.assertIn("encoding", bench.time(Case("matmul", ("--encoding=csr::", "4x4:4x4"))).reason)
        self.assertIn("not an option", bench.time(Case("reorder", ("--absent=1", "4x4"))).reason)
        result = bench.time(Case("reorder", ("--dtag=aB8b", "4x4")))
        self.assertIsNotNone(result.milliseconds)
        self.assertIsNone(result.operands["dst"].strides)

    def test_a_case_that_does_not_end_is_stopped(self) -> None:
        bench = self.bench("reorder", f"--fix-times-per-prb={10**15}", timeout_seconds=0.1)
        self.assertIsNone(bench.time(Case("reorder", ("4x4",))).milliseconds)


if __name__ == "__main__":
    unittest.main()
