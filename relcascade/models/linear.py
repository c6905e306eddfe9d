"""Replacements for a model's linear layers that score faster on a CPU."""

from collections.abc import Callable

import torch


class PackedLinear(torch.nn.Module):
    """A linear layer that runs through oneDNN, with its weights converted to oneDNN's layout once.

    For float32, torch would use MKL, which leaves half of an AMD core's AVX-512 vector width unused.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 1024)
        self._bias = linear.bias
        self.fuse_gelu = False

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        activation, variant = ("gelu", "none") if self.fuse_gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(rows, self._weight, self._bias, activation, [], variant)


class Int8Linear(torch.nn.Module):
    """An int8 linear layer. Each token is quantized with its own scale, so a score does not depend on its batch.

    It runs through oneDNN, because torch's own integer product is 50 times slower on a CPU without VNNI instructions.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        # Without VNNI, two products are added in 16 bits, which weights of the full range would overflow.
        scales = _largest(weight) / (127 if torch.cpu._is_vnni_supported() else 63)
        packed = torch.ops.onednn.qlinear_prepack((weight / scales).round().to(torch.int8), None)
        self._weight = packed, scales.squeeze(1), torch.zeros(len(weight), dtype=torch.long)
        self._bias = torch.zeros(()) if linear.bias is None else linear.bias

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        scales = _largest(rows).div_(127)
        # oneDNN takes unsigned bytes, in which 128 stands for 0. The half turns the cast's truncation into rounding.
        quantized = torch.addcmul(torch.tensor(128.5), rows, scales.reciprocal()).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, 128, *self._weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, product, scales, out=product)


def _largest(rows: torch.Tensor) -> torch.Tensor:
    return torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp_(min=1e-12)


def replace_linears(root: torch.nn.Module, kind: Callable[[torch.nn.Linear], torch.nn.Module]) -> None:
    for name in [name for name, module in root.named_modules() if type(module) is torch.nn.Linear]:
        root.set_submodule(name, kind(root.get_submodule(name)))


def pack_linears(model: torch.nn.Module) -> None:
    """Switches the model to `PackedLinear`, if oneDNN supports its device and precision, and is the faster."""
    if model.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return
    if torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX2":
        return  # Without wider vectors to gain from, MKL is about a tenth faster.
    if model.dtype == torch.float32 or (model.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        replace_linears(model.base_model, PackedLinear)
    for module in list(model.modules()):
        packed = hasattr(module, "intermediate_act_fn") and isinstance(module.dense, PackedLinear)
        if packed and model.config.hidden_act == "gelu":
            module.dense.fuse_gelu, module.intermediate_act_fn = True, torch.nn.Identity()
