import pytest
import torch

from softsensor.training.tape import Repeated

FUNCTIONS = {
    "elementwise": lambda x: (2 - x).tanh() * x.exp() / 3 + x.sigmoid() ** 2 - 1,
    "views": lambda x: torch.cat([x.T[1:].relu(), x.T[:1]]).T.flip(0).contiguous(),
    "products": lambda x: (x @ x.T).softmax(1) @ x,
    "reductions": lambda x: x * x.sum() + x.var(0) + x.max(1, keepdim=True).values + x.norm(),
    "integers": lambda x: (x > 0).sum(0) / 2 * x + (x > 0) * 0.5 + torch.where(x > 0, x, 0.1),
    "in place": lambda x: (x * 2).add_(1).tanh_().clone().unsqueeze_(0)[0],
    "indexing": lambda x: x[[2, 0, 1, 1]],
    "constants": lambda x: x + torch.arange(3) + torch.tensor([1.0, 2, 3]).mul_(2),
    "branch on a value": lambda x: x * 2 if x.sum() > 0 else x**3,
    "shape from values": lambda x: x + x[x > 0].sum(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_repeated_step_gives_eager_values_and_gradients(name):
    x, results = torch.zeros(4, 3, requires_grad=True), torch.zeros(2, 4, 3)

    def compute():
        value = FUNCTIONS[name](x)
        return torch.stack([value.detach(), *torch.autograd.grad(value.square().sum(), x)])

    step = Repeated(lambda: results.copy_(compute()), torch.device("cpu"))
    random = torch.Generator().manual_seed(0)
    for _ in range(6):
        x.data.normal_(generator=random)
        step()
        torch.testing.assert_close(results, compute())
