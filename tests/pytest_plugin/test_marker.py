"""Marked tests in a plain `pytest`. Starting one costs seconds, so one run holds all the cases."""

from tests.pytest_plugin.running import PLUGIN, copy_fixtures, outcomes, run_pytest

ODD_ID = r"a::b [c] '\xfc\\\n\udc80"
EXPECTED = {
    "first.changes_the_environment": ("passed", ""),
    "on_ranks.passes": ("passed", ""),
    "on_ranks.trains_without_synchronising": ("failure", "GPU209: nothing averages the gradients"),
    "on_ranks.fails_on_one_rank": ("failure", "rank 1: assert 1 == 0"),
    "on_ranks.xfails_on_one_rank": ("xfailed", ""),
    "on_ranks.xfails_by_drifting": ("xfailed", ""),
    "on_ranks.would_hang": ("failure", "GPU401: the ranks reach different collectives"),
    "on_ranks.loses_a_rank": ("failure", "rank 1 was ended by SIGKILL"),
    "on_ranks.is_skipped": ("skipped", "needs three GPUs"),
    "on_ranks.fails_before_a_last_barrier": ("failure", "rank 1 raised AssertionError: only rank 0, at test_on_ranks"),
    "one_process.unmarked_is_left_alone": ("passed", ""),
    f"one_process.passes[{ODD_ID}]": ("passed", ""),
    "one_process.mixes_devices": ("failure", "GPU103: RuntimeError: Expected all tensors"),
    "one_process.mixes_devices_in_a_thread": ("failure", "GPU103: "),
    "one_process.passes_unexpectedly": ("failure", "XPASS(strict)"),
    "one_process.fails_a_subtest": ("failure", ""),
    "one_process.skips_the_wrapper": ("failure", "GPU201: this call skips DataParallel"),
    "one_process.xfails_by_a_finding": ("xfailed", "known"),
    "one_process.passes_by_a_comment": ("passed", ""),
    "one_process.trains_on_the_cpu": ("failure", "not verified: it trained on the CPU"),
    "one_process.hangs": ("failure", "it was still running after 10 s"),
    "one_process.has_a_bad_marker": ("error", "the marker has no option `rank`"),
    "one_process.passes_unchecked": ("passed", ""),
    "one_process.model": ("failure", "Pinned on cuda:1 fails with GPU101"),
    "plain.follows_a_module_that_ends_with_a_marked_test": ("passed", ""),
}


def test_each_test_gets_its_own_verdict(project):
    copy_fixtures(project, "on_ranks.py", "one_process.py")
    project.write({"test_plain.py": "def test_follows_a_module_that_ends_with_a_marked_test(): pass\n"})
    project.write({"test_first.py": 'import os\ndef test_changes_the_environment(): os.environ["LEFT_BEHIND"] = "1"\n'})
    strict = ["--strict-markers", "-Werror", "-Wignore:barrier", "-Wdefault:from inside"]
    run, cases = run_pytest(project, *PLUGIN, *strict, "--gpulint-backend=cpu", "-rP")

    assert outcomes(cases) == {name: outcome for name, (outcome, _) in EXPECTED.items()}, run.stdout
    assert {name: case.message for name, case in cases.items() if EXPECTED[name][1] not in case.message} == {}
    assert (run.returncode, run.stderr) == (1, "")

    mixed = cases["one_process.mixes_devices"].text
    assert ">       torch.ones(2).cuda() + torch.ones(2)" in mixed and "error[GPU103]" in mixed
    assert "gpulint/verify" not in mixed
    assert "rank 1: `barrier`" in cases["on_ranks.would_hang"].text
    assert "by peer" not in cases["on_ranks.fails_on_one_rank"].text
    assert cases["one_process.hangs"].text.endswith(" in test_hangs")
    assert "passed   Pinned under DataParallel" in cases["one_process.model"].text

    assert "contains 1 failed subtest" in run.stdout
    assert "Captured stdout on rank 0" in run.stdout and "hello from 0" in run.stdout
    assert "\nbefore the hang\n" in run.stdout
    assert "DeprecationWarning: from inside" in run.stdout
    assert "replicated weights agreed across ranks after each step" in run.stdout
    assert "gpulint: 20 tests ran on 2 logical GPUs over the CPU" in run.stdout
    assert "Settings or comments hide 1 failure." in run.stdout
    assert run.stdout.count("test session starts") == 1
