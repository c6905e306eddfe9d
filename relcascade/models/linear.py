"""Replacements for a model's linear layers that score faster on a CPU."""

from collections.abc import Callable

import torch


class PackedLinear(torch.nn.Module):
    """A linear layer that runs through oneDNN, with its weights converted to oneDNN's layout once.

    For float32, torch would use MKL, which leaves half of an AMD core's vector width unused.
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
    """An int8 linear layer. Each token is quantized with its own scale, so a score does not depend on its batch."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight, scales = _to_int8(linear.weight.detach())
        self._scales = scales.squeeze(1)
        self._bias = torch.zeros(()) if linear.bias is None else linear.bias

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        quantized, scales = _to_int8(rows.flatten(end_dim=-2))
        product = torch._int_mm(quantized, self._weight.T).float().mul_(self._scales)
        return torch.addcmul(self._bias, product, scales, out=product).unflatten(0, rows.shape[:-1])


def _to_int8(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-12).div_(127)
    return (rows * scales.reciprocal()).round_().to(torch.int8), scales


def replace_linears(root: torch.nn.Module, kind: Callable[[torch.nn.Linear], torch.nn.Module]) -> None:
    for name in [name for name, module in root.named_modules() if type(module) is torch.nn.Linear]:
        root.set_submodule(name, kind(root.get_submodule(name)))


def pack_linears(model: torch.nn.Module) -> None:
    """Switches the model to `PackedLinear`, if oneDNN supports its device and precision."""
    if model.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return
    if model.dtype == torch.float32 or (model.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        replace_linears(model.base_model, PackedLinear)
    for module in list(model.modules()):
        packed = hasattr(module, "intermediate_act_fn") and isinstance(module.dense, PackedLinear)
        if packed and model.config.hidden_act == "gelu":
            module.dense.fuse_gelu, module.intermediate_act_fn = True, torch.nn.Identity()
