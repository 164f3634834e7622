"""Runs the tests in the onnx package, whose data folder LOCKSTEP_ONNX_DATA names."""

import os
import sys
import unittest
from pathlib import Path

from checking import check, check_all, having

DATA = Path(os.environ["LOCKSTEP_ONNX_DATA"])
WRONG = ("fail", "error", "crash", "timeout", "inconclusive")

# Of the 1,678 node tests of onnx 1.21, those that use only tensors of the thirteen types and no
# random or training operator.
IN_SCOPE = 1418
# Their stored outputs contradict the specification. docs/operators.md gives each reason.
DISPUTED = {
    "test_maxunpool_export_with_output_shape",
    "test_qlinearmatmul_2D_int8_float16",
    "test_qlinearmatmul_2D_int8_float32",
    "test_qlinearmatmul_3D_int8_float16",
    "test_qlinearmatmul_3D_int8_float32",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


class NodeTests(unittest.TestCase):
    def assert_conforms(self, backend, *options):
        results = check(DATA / "node", backend, *options)
        wrong = having(results, *WRONG)
        self.assertEqual({name: wrong[name] for name in wrong.keys() - DISPUTED}, {})
        for name in wrong:
            self.assertIn("the case's expect", wrong[name])
        self.assertGreaterEqual(len(having(results, "pass")), IN_SCOPE - len(DISPUTED))
        return results


class NodeTestsOnReference(NodeTests):
    def test_all_in_scope_pass_but_the_disputed(self):
        results = self.assert_conforms("reference")
        self.assertEqual(having(results, "fail").keys(), DISPUTED)
        self.assertEqual(len(results) - len(having(results, "unsupported")), IN_SCOPE)


class NodeTestsOnCpu(NodeTests):
    def test_all_in_scope_pass_but_the_disputed(self):
        results = self.assert_conforms("cpu")
        self.assertEqual(having(results, "inconclusive").keys(), DISPUTED)


class NodeTestsOnCuda(NodeTests):
    def test_below_and_above_the_gates(self):
        for device in ("virtual:sm_75", "virtual:sm_90"):
            with self.subTest(device):
                self.assert_conforms("cuda", "--device", device)

    def test_with_no_host_fallback(self):
        whole = ["--flag", "require_full_compilation=true"]
        self.assert_conforms("cuda", "--device", "virtual:sm_90", *whole)


class VerdictsOnRuntime(unittest.TestCase):
    def test_it_fails_only_node_tests_whose_stored_outputs_the_reference_confirms(self):
        results = check_all(DATA / "node", "onnxruntime", "--python", sys.executable)
        failed = having(results["onnxruntime"], "fail")
        stem = "test_attention_4d_with_past_and_present_qk_matmul_bias_{}_mask_causal"
        self.assertEqual(failed.keys(), {stem.format("3d"), stem.format("4d")})
        for message in failed.values():
            self.assertIn("expected -inf, actual -3.4028235e+38", message)
        self.assertEqual(having(results["onnxruntime"], "inconclusive").keys(), DISPUTED)
        self.assertEqual(having(results["reference"], "fail").keys(), DISPUTED)

    def test_of_the_known_bugs_it_passes_just_those_of_onnxs_own_evaluator(self):
        known = Path(__file__).parents[2] / "cases/known-bugs"
        results = check(known, "onnxruntime", "--python", sys.executable)
        others = {"lpnorm_l1_sign", "onehot_out_of_range", "scatterelements_mul"}
        self.assertEqual(having(results, "pass").keys(), others)
        self.assertEqual(having(results, "fail", "error").keys(), results.keys() - others)


class ModelTests(unittest.TestCase):
    def test_exported_operators_of_old_opsets_pass(self):
        for backend in ("reference", "cpu"):
            results = check(DATA / "pytorch-operator", backend)
            self.assertEqual(len(having(results, "pass")), 35, having(results, *WRONG))


if __name__ == "__main__":
    unittest.main()
