"""Messages that must not overstate, and advice that must not do harm."""

import pytest

from tests.rules.cases import FIXTURES, copy_case, findings_in

AGENT = FIXTURES / "rules/GPU202/methods_that_train_or_save.py"


def finding_about(method, folder):
    (finding,) = [each for each in findings_in(copy_case(AGENT, folder)) if f"`{method}`" in each.message]
    return finding


@pytest.mark.parametrize("method", ["update", "update_through_a_helper", "apply_gradients", "save"])
def test_forward_is_not_told_to_call_a_method_that_trains_or_saves(method, tmp_path):
    assert "`forward`" not in finding_about(method, tmp_path).help


@pytest.mark.parametrize("method", ["update", "update_through_a_helper"])
def test_a_method_that_runs_backward_needs_its_networks_wrapped(method, tmp_path):
    finding = finding_about(method, tmp_path)
    assert finding.help.startswith(f"Wrap each network that `{method}` trains")
    assert finding.fix is None


def test_forward_is_told_to_call_a_method_that_only_computes(tmp_path):
    assert "have `forward` call `loss`" in finding_about("loss", tmp_path).help


@pytest.mark.parametrize(("test", "names_cpu"), [("x.is_cuda", False), ("x.dim() == 2", True)])
def test_the_cpu_is_named_only_where_the_input_can_be_there(test, names_cpu, project):
    body = f"    pad = torch.zeros(3)\n    if {test}:\n        pad = pad.cuda()\n    return x + pad\n"
    project.write({"main.py": f"import torch\ndef forward(self, x):\n{body}"})
    (finding,) = [each for each in project.findings() if each["code"] == "GPU101"]
    assert ("CPU" in finding["message"]) == names_cpu


KEPT_DEVICE = """\
import lightning
import torch


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.place = self.device

    def training_step(self, batch):
        return batch + torch.ones(4).to(self.place)
"""


def test_a_device_that_was_kept_is_not_said_to_be_read_there(tmp_path):
    (tmp_path / "net.py").write_text(KEPT_DEVICE)
    (finding,) = (each for each in findings_in(tmp_path) if each.code == "GPU501")
    assert "means the CPU, since that device was read" in finding.message
