"""An `nn.Module` as data: its class's name, its settings and its tensors. It needs no pickle."""

import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from softsensor.errors import SoftSensorError, describe
from softsensor.storage import Stored
from softsensor.storage.stored import stored_class

Tensors = dict[str, Tensor]


class StackedNetwork(nn.Module):
    """Many small networks of one shape, which are computed at once.

    Every parameter and buffer has a leading member axis, which is 1 in a new module. Data is
    members x features x rows. Its training step is captured, so it must be tensor code alone.
    """

    def losses(self, batch: Tensors) -> Tensors:
        """Named terms, each of shape (members,). Their weighted sum is minimised."""
        raise NotImplementedError

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        """The standard normal draws that one member needs in one step; they join the batch."""
        return {}

    def term_weights(self, epoch: int) -> dict[str, float]:
        """The weight of each term in this epoch's training, where it is not 1."""
        return {}

    def diagnostics(self, batch: Tensors) -> Tensors:
        """Figures to log for each epoch, each of shape (members,), from the validation rows."""
        return {}


@dataclass(frozen=True)
class Architecture(Stored, id="architecture"):
    """How to construct a module. Members with equal architectures can share a stack."""

    kind: str  # the id of a built-in class, or else the class's Python path
    settings: dict[str, Any]

    @classmethod
    def of(cls, kind: type, **settings: Any) -> Self:
        """Refuses, before any training, what a saved file could not bring back."""
        if unsaved := [name for name, value in settings.items() if not _is_plain(value)]:
            raise SoftSensorError(
                f"model.network.{unsaved[0]} cannot be saved. Give numbers, text or lists, and "
                "make layers from them in the network's __init__."
            )
        name = vars(kind).get("stored_id", f"{kind.__module__}.{kind.__name__}")
        if "stored_id" not in vars(kind) and _imported(name) is not kind:
            raise SoftSensorError(f"Define {name} at the top level of a module of your own.")
        return cls(name, settings)

    @property
    def module_class(self) -> type[nn.Module]:
        kind = _imported(self.kind) or stored_class(self.kind)
        if not issubclass(kind, nn.Module):
            raise SoftSensorError(f"{self.kind} is no torch.nn.Module.")
        return kind

    @property
    def is_stacked(self) -> bool:
        return issubclass(self.module_class, StackedNetwork)

    def build(self, seed: int = 0, tensors: Tensors | None = None) -> Any:
        """A module with the seed's first weights, or else with exactly these tensors."""
        kind = self.module_class
        try:
            with own_random_state("cpu"), torch.inference_mode(False):
                torch.default_generator.manual_seed(seed)
                module = kind(**self.settings).float()
        except SoftSensorError:
            raise
        except (TypeError, ValueError, RuntimeError, AssertionError) as error:
            raise SoftSensorError(
                f"Cannot construct {kind.__name__} from {self.settings}. {describe(error)}"
            ) from error
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise SoftSensorError(f"{kind.__name__} has a lazy layer. Size it by tags and window.")
        if tensors is not None:
            first = int(isinstance(module, StackedNetwork))  # the member axis may have any length
            own, given = (
                {name: tensor.shape[first:] for name, tensor in each.items()}
                for each in (tensors_of(module), tensors)
            )
            if changed := sorted(own.items() ^ given.items()):
                raise SoftSensorError(
                    f"{self.kind} differs in {changed[0][0]} from the network that was trained. "
                    "Make all its tensors in __init__, and use the code that it was trained with."
                )
            assign(module, tensors)
        return module


@dataclass(frozen=True, eq=False)
class SavedModule(Stored, id="module"):
    """A trained module, in evaluation mode. What is scored is thus what a file brings back."""

    architecture: Architecture
    tensors: Tensors
    module: Any = field(init=False, repr=False)

    def __post_init__(self) -> None:
        module = self.architecture.build(tensors=self.tensors).eval().requires_grad_(False)
        object.__setattr__(self, "module", module)


def tensors_of(module: nn.Module) -> Tensors:
    """Every parameter and buffer, persistent or not, and every tensor that is an attribute."""
    tensors: Tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    for prefix, part in module.named_modules():
        for name, value in vars(part).items():
            if isinstance(value, Tensor):
                tensors[f"{prefix}.{name}".lstrip(".")] = value
    return tensors


def assign(module: nn.Module, tensors: Tensors) -> None:
    """Points the module's tensors of these names at this memory."""
    own = tensors_of(module)
    for name, tensor in tensors.items():
        own[name].data = tensor.detach()


def own_random_state(device: torch.device | str) -> AbstractContextManager[Any]:
    """Afterwards, torch's global generators are as they were."""
    return torch.random.fork_rng(devices=[] if str(device) == "cpu" else None)


def seed_device(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` takes a millisecond, as it also seeds every absent kind of device."""
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)


def _imported(path: str) -> type | None:
    """A user's class, if the program has imported it. A file cannot ask for any other code."""
    module, _, name = path.rpartition(".")
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    is_own = isinstance(found, type) and not found.__module__.startswith("torch.")
    return found if is_own else None


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)
