"""A network's parameters as views of one vector."""

import math

import torch
from torch import Tensor, nn

from softsensor.errors import SoftSensorError
from softsensor.training.network import Tensors, assign

PADDING = 64  # to whole SIMD vectors, since a scalar tail would round differently


class FlatParameters:
    """Adam is then a single kernel. It works element by element, which keeps members apart."""

    def __init__(self, network: nn.Module, members: int) -> None:
        self.parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        if not self.parameters:
            raise SoftSensorError(f"{type(network).__name__} has no parameter to train.")
        self.members = members
        self.sizes = [parameter.numel() for parameter in self.parameters.values()]
        self.size = sum(self.sizes)
        self.values = self.joined(dict(self.parameters)).requires_grad_()
        self.grad = torch.zeros_like(self.values)
        self._grads = self.split(self.grad)
        assign(network, self.split(self.values))
        self.zero_grad()
        owners = [torch.arange(members).repeat_interleave(size // members) for size in self.sizes]
        self.owners = torch.cat(owners).to(self.grad.device)  # each element's member

    def zero_grad(self) -> None:
        """Also points the gradients at their views again, since Lightning sets them to None."""
        self.values.grad = self.grad.zero_()
        for name, parameter in self.parameters.items():
            if parameter.grad is not self._grads[name]:
                parameter.grad = self._grads[name]

    def split(self, flat: Tensor) -> Tensors:
        """Views of such a vector, with the parameters' names and shapes."""
        parts = zip(
            self.parameters.items(), flat.detach()[: self.size].split(self.sizes), strict=True
        )
        return {name: part.view(parameter.shape) for (name, parameter), part in parts}

    def joined(self, tensors: Tensors) -> Tensor:
        """A new vector of these tensors, with zeros for any that are not given."""
        some = next(iter(self.parameters.values()))
        flat = some.new_zeros(PADDING * math.ceil(self.size / PADDING))
        views = self.split(flat)
        for name, tensor in tensors.items():
            views[name].copy_(tensor.detach())
        return flat

    def clip_each_norm(self, most: float) -> None:
        """g ← g min(1, most / ‖g‖), for each member's own gradient g."""
        grad = self.grad[: self.size]
        squares = grad.new_zeros(self.members).index_add_(0, self.owners, grad * grad)
        grad.mul_((most / (squares.sqrt() + 1e-6)).clamp(max=1).index_select(0, self.owners))
