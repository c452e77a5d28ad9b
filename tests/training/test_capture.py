import pytest
import torch
from torch.nn.functional import gelu, mse_loss

from softsensor.training.capture import step as capture


def gaps(x, axes, rows):
    a = x[:, :, None] * torch.linspace(-1, 1, rows)
    squares = mse_loss(a, (a / 4).exp(), reduction="none")
    return squares.sum(axes, keepdim=True).sqrt() / rows


FUNCTIONS = {
    "elementwise": lambda x: (2 - x).tanh() * x.exp() / 3 + x.sigmoid() ** 2 - 1,
    "views": lambda x: torch.cat([x.T[1:].relu(), x.T[:1]]).T.flip(0).contiguous(),
    "products": lambda x: (x @ x.T).softmax(1) @ x,
    "reductions": lambda x: x * x.sum() + x.var(0) + x.max(1, keepdim=True).values + x.norm(),
    "integers": lambda x: (x > 0).sum(0) / 2 * x + (x > 0) * 0.5 + torch.where(x > 0, x, 0.1),
    "in place": lambda x: (x * 2).add_(1).tanh_().clone().unsqueeze_(0)[0],
    "stacks": lambda x: torch.stack([x, x.clamp(min=0.1)], -1).prod(-1),
    "squared gaps": lambda x: x * gaps(x, (1,), 21).mean() + gaps(x, (1, 2), 40).mean(),
    "gelu": lambda x: (
        gelu(x.repeat(1, 5))[:, 3:6] * gelu(x.repeat(2, 3), approximate="tanh")[5, :3]
    ),
    "constants": lambda x: x + torch.arange(3) + torch.tensor([1.0, 2, 3]).mul_(2),
}
UNCAPTURABLE = {
    "branch on a value": lambda x: x * 2 if x.sum() > 0 else x**3,
    "shape from values": lambda x: x + x[x > 0].sum(),
    "indexing": lambda x: x[[2, 0, 1, 1]],
    "through NumPy": lambda x: x * float(x.detach().numpy().sum()),
}


def assert_eager_results(function):
    x, results = torch.zeros(4, 3, requires_grad=True), torch.zeros(2, 4, 3)

    def compute():
        value = function(x)
        return torch.stack([value.detach(), *torch.autograd.grad(value.square().sum(), x)])

    step = capture.CapturedStep(lambda: results.add_(compute()), [results])
    random = torch.Generator().manual_seed(0)
    for _ in range(6):
        x.data.normal_(generator=random)
        results.fill_(1)
        step()
        torch.testing.assert_close(results, 1 + compute())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_captured_step_gives_eager_values_and_gradients(name):
    assert_eager_results(FUNCTIONS[name])


@pytest.mark.parametrize("name", UNCAPTURABLE)
def test_a_step_that_cannot_be_captured_runs_eagerly(name):
    with pytest.warns(UserWarning, match="without step capture"):
        assert_eager_results(UNCAPTURABLE[name])


@pytest.mark.parametrize("kernel", [lambda *_: lambda: None, lambda *_: 1 / 0])
def test_a_wrong_or_failing_capture_is_dropped(kernel, monkeypatch):
    monkeypatch.setattr(capture, "quicker_kernel", kernel)
    with pytest.warns(UserWarning, match="without step capture"):
        assert_eager_results(FUNCTIONS["elementwise"])
